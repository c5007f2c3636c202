"""What holds for every format: compression, limits, options, and damage of any kind."""

import gzip
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cflenv.traces import Trace, TraceError, read_trace

Load = Callable[..., Trace]
FILES = {
    "a.xml": b'<?xml version="1.0" encoding="UTF-8"?>\n<fcd-export>\n'
    b'<timestep time="0"><vehicle id="a" x="0" y="0"/></timestep>\n'
    b'<timestep time="2"><vehicle id="a" x="8" y="6"/><person id="b" x="1" y="1"/></timestep>\n'
    b"</fcd-export>",
    "a.tcl": b'$node_(0) set X_ 0\n$node_(0) set Y_ 0\n$ns_ at 0 "$node_(0) setdest 8 6 5"\n'
    b'$ns_ at 1 "$node_(0) setdest 1 2 3"\n$ns_ at 5 "$node_(0) set X_ 4"\n',
    "a.movements": b"0 0 0 2 8 6\n1 5 5 3 6 6\n",
    "a.gpx": b'<gpx><trk><name>a</name><trkseg>\n<trkpt lat="45" lon="7">'
    b'<time>2024-05-01T12:00:00Z</time></trkpt>\n<trkpt lat="45.001" lon="7">'
    b"<time>2024-05-01T12:00:02Z</time></trkpt></trkseg></trk></gpx>",
    "a.csv": b"id,t,x,y\na,0,0,0\na,2,8.5,6\nb,1,,\nb,2,5,5\n",
    "b.csv": b"t;lat;lon\n2024-05-01 12:00:00;45,0;7\n2024-05-01 12:00:02;45,001;7\n",
}
ODD_WORDS = b'nan inf -1 0 2 1e19 1e-320 1e999 90 180 1,234 0:0:1 " # #3D &e; <a> , ; \xff \x00'
EDITS = st.lists(
    st.tuples(
        st.integers(0, 999),
        st.sampled_from([b"", b"\n", *ODD_WORDS.split()]) | st.binary(max_size=3),
    ),
    min_size=1,
    max_size=3,
)


@pytest.mark.filterwarnings("ignore:.* is left out")
@pytest.mark.parametrize("name", FILES)
@settings(
    max_examples=200,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(edits=EDITS, values_only=st.booleans())
def test_a_damaged_file_gives_a_sound_trace_or_a_one_line_error(
    load: Load, name: str, edits: list[tuple[int, bytes]], values_only: bool
) -> None:
    # Changing numbers alone keeps the syntax whole, and so reaches the checks behind it.
    parts = re.split(rb"([\d.]+)" if values_only else rb"(\W)", FILES[name])
    for place, word in edits:
        parts[(2 * place + 1) % (len(parts) - 1) if values_only else place % len(parts)] = word
    try:
        trace = load(name, b"".join(parts))
    except TraceError as error:
        check_message(str(error), name)
    else:
        check_trace(trace)


def check_message(message: str, name: str) -> None:
    assert name in message
    assert len(message.splitlines()) == 1


def check_trace(trace: Trace) -> None:
    nodes = np.arange(len(trace.ids))
    assert len(set(trace.ids)) == len(nodes) > 0
    assert np.isfinite(trace.locate([trace.first_s, trace.last_s], nodes)).all()
    assert not np.isinf(trace.positions(np.linspace(trace.start_s, trace.end_s, 7))).any()
    assert np.isnan(trace.positions(2 * abs(trace.end_s) + 1)).all()


@pytest.mark.parametrize("name", FILES)
def test_gzip_and_a_byte_order_mark_change_nothing(load: Load, name: str) -> None:
    expected = load(name, FILES[name]).positions(2)
    assert np.isfinite(expected).all()
    packed = gzip.compress(b"\xef\xbb\xbf" + FILES[name].replace(b"\n", b"\r\n"))
    assert np.array_equal(load(f"{name.upper()}.gz", packed).positions(2), expected)


def test_the_size_limit_counts_unpacked_bytes(load: Load) -> None:
    text = FILES["a.movements"] + b"\n" * 5000
    assert load("a.movements", gzip.compress(text), max_bytes=len(text)).ids == ("0", "1")
    # The trailer of the last member claims one byte.
    for content in (text, gzip.compress(text) + gzip.compress(b"\n")):
        with pytest.raises(TraceError, match="more than 1,000 bytes"):
            load("a.movements", content, max_bytes=1000)


@pytest.mark.parametrize("name", ["a.movements", "a.xml"])
def test_an_endless_line_or_tag_is_refused(load: Load, name: str) -> None:
    with pytest.raises(TraceError, match=r"line 1: .*16,000,000"):
        load(name, b"<" + b"a" * 17_000_000)


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.csv", b"", {}, "is empty"),
        ("a.dat", b"0 1 2", {}, "cannot tell the format"),
        ("a.csv", gzip.compress(FILES["a.csv"])[:-9], {}, "damaged gzip"),
        ("a.csv", FILES["a.csv"] + b"caf\xe9,1,1,1", {}, "line 6: not UTF-8"),
        ("a.csv", FILES["a.csv"], {"format": "kml"}, "format: .* 'csv', got 'kml'"),
        ("a.csv", FILES["a.csv"], {"max_gap_s": 0}, "max_gap_s: .* greater than 0, got 0"),
        ("a.csv", FILES["a.csv"], {"columns": {"z": "z"}}, "columns.* 'lon', got 'z'"),
        ("a.csv", FILES["a.csv"], {"max_gap_s": "5 s"}, "max_gap_s: .* number.* '5 s'"),
        ("a.csv", FILES["a.csv"], {"columns": {"id": 3}}, "line 1: .* one column two roles"),
        ("a.csv", FILES["a.csv"], {"columns": {"id": -1}}, "columns.id: .* from 0, got -1"),
        ("a.csv", FILES["a.csv"], {"columns": {"id": True}}, "columns.id: .* from 0, got True"),
        ("a.csv", FILES["a.csv"], {"frame_rate": 0}, "frame_rate: .* got 0"),
        ("a.csv", FILES["a.csv"], {"frame_rate": 2, "time_unit": "s"}, "frame_rate excludes"),
        ("a.csv", FILES["a.csv"], {"time_format": 5}, "time_format: .* string, got 5"),
        ("a.csv", FILES["a.csv"], {"max_bytes": "1 GB"}, "max_bytes: .* '1 GB'"),
        ("a.tcl", FILES["a.tcl"], {"decimal": ","}, "decimal applies to csv, not to ns2"),
    ],
)
def test_unusable_files_and_options_are_named(
    load: Load, name: str, content: bytes, options: dict[str, object], message: str
) -> None:
    with pytest.raises(TraceError, match=f"{name}: {message}"):
        load(name, content, **options)


def test_the_format_can_be_given(load: Load) -> None:
    assert load("a.dat", b"0 1 2", format="bonnmotion").positions(0).tolist() == [[1, 2]]


def test_a_missing_file_and_a_folder(tmp_path: Path) -> None:
    with pytest.raises(FileNotFoundError, match=r"gone\.xml"):
        read_trace(tmp_path / "gone.xml")
    with pytest.raises(TraceError, match="not a regular file"):
        read_trace(tmp_path)
