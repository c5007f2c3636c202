from collections.abc import Callable

import numpy as np
import pytest
from numpy.testing import assert_allclose

from cflenv.traces import Trace, TraceError

Load = Callable[..., Trace]
ABSENT = [np.nan, np.nan]

ROWS = "a,0,1000.5,2\na,10,1010.5,4\nb,5,-3,0.25\n"
PLAIN = "id,time,x,y\n" + ROWS


def timed(start: str, end: str, middle: str, name: str = "time") -> str:
    return f"id,{name},x,y\na,{start},1000.5,2\na,{end},1010.5,4\nb,{middle},-3,0.25\n"


SAME_TABLE = {
    "plain": PLAIN,
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", " | "),
    "aligned": "# " + PLAIN.replace(",", "   "),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'id,t,x,y\na,0,"1000,5",2\na,10,"1010,5",4\nb,5,-3,"0,25"',
    "thousands": "id;t;x;y\na;0;1.000,5;2\na;10;1 010,5;4\nb;5;\u22123;0,25",
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "header spelling": "Vehicle ID,TIME (s),X [m],Y [m]\n" + ROWS,
    "title": "Node x and y over time\n\n" + PLAIN,
    "filler": PLAIN + ",,,\n\n# the end, at last\n",
    "concatenated": PLAIN + PLAIN,
    "unsorted": ",y,x,t,id,note\n0,0.25,-3,5,b\n1,4,1010.5,10,a,hi\n2,2,1000.5,0,a,",
    "iso": timed("2024-05-01T23:59:55Z", "2024-05-02 02:00:05+02:00", "2024-05-02T00:00:00Z"),
    "date column": timed(
        "2024-05-01,23:59:55", "2024-05-02,00:00:05", "2024-05-02,00:00:00", "date,time"
    ),
    "year first": timed("2024/05/01 10:00:00", "2024/05/01 10:00:10", "2024/05/01 10:00:05"),
    "day first": timed("31/05/2024 23:59:55", "01/06/2024 00:00:05", "1/6/2024 0:00")
    + "a,31/05/2024 23:59:55,1000.5,2",
    "month first": timed("5/13/2024 11:59:55 AM", "5/13/2024 12:00:05 PM", "5/13/2024 12:00 PM"),
    "dots": timed("01.05.2024 23:59:55", "02.05.2024 00:00:05", "02.05.2024 00:00:00"),
    "month names": timed("1 May 2024 23:59:55", '"May 2, 2024 0:00:05"', "02-May-2024 00:00"),
    "clock": timed("0:00:00", "0:00:10", "00:00:05.0"),
    "posix": timed("1700000000.1", "1700000010.1", "1700000005.1"),
    "milliseconds": timed("0", "10000", "5000", "time_ms"),
}


def assert_is_the_table(trace: Trace) -> None:
    assert (trace.ids, trace.start_s, trace.end_s) == (("a", "b"), 0, 10)
    expected = [[[1005.5, 3], [-3, 0.25]], [[1010.5, 4], ABSENT]]
    assert_allclose(trace.positions([5, 10]), expected)


@pytest.mark.parametrize("form", SAME_TABLE)
def test_every_spelling_gives_the_same_positions(load: Load, form: str) -> None:
    assert_is_the_table(load("a.csv", SAME_TABLE[form]))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("cab,t,x,y\n" + ROWS, {"columns": {"id": "cab"}}, "line 1: no id column"),
        ("id,t,e,n\n" + ROWS, {"columns": {"x": "e", "y": "n"}}, "line 1: .* columns="),
        ("id,t,x,y,time\n" + ROWS, {"columns": {"time": "t"}}, "line 1: time could be 't' or"),
        ("id,t,x,y,lat,lon\n" + ROWS, {"coordinates": "meters"}, "line 1: has both"),
        (PLAIN + "a,0,9,9", {"repeats": "first"}, "line 5: .* on line 2; pass repeats"),
        ("id,t,x,y\na,0,9,9\n" + ROWS, {"repeats": "last"}, "line 3: .* on line 2; pass repeats"),
        (
            timed("1700000000000", "1700000010000", "1700000005000"),
            {"time_unit": "ms"},
            "line 2: .* time_unit",
        ),
        (
            timed("01/02/24 23:59:55", "02/02/24 00:00:05", "02/02/24 00:00:00"),
            {"time_format": "%d/%m/%y %H:%M:%S"},
            "line 2: .* time_format",
        ),
        (
            timed("45352.5", "45352.500115741", "45352.50005787"),
            {"time_unit": "serial_date"},
            "line 2: .* a spreadsheet's date",
        ),
    ],
)
def test_an_ambiguity_is_named_and_an_option_settles_it(
    load: Load, text: str, options: dict[str, object], message: str
) -> None:
    with pytest.raises(TraceError, match=message):
        load("a.csv", text)
    assert_is_the_table(load("a.csv", text, **options))


def test_three_digits_after_a_mark_are_not_guessed(load: Load) -> None:
    text = "t;x;y\n0;1,234;5\n"
    with pytest.raises(TraceError, match="line 2: '1,234' could have decimals or thousands"):
        load("a.csv", text)
    assert load("a.csv", text, decimal=",").positions(0).tolist() == [[1.234, 5]]
    assert load("a.csv", text, decimal=".").positions(0).tolist() == [[1234, 5]]
    assert load("a.csv", text + "1;0,5;50").positions(0).tolist() == [[1.234, 5]]


def test_a_blank_position_is_an_absence(load: Load) -> None:
    trace = load("a.csv", "id,t,x,y\n07,0,0,0\n07,1,,\n,1,,\nghost,1,NaN,NaN\n07,2,8,0\n07,4,10,0")
    assert trace.ids == ("07",)
    assert_allclose(trace.positions([0, 0.5, 1.5, 3])[:, 0], [[0, 0], ABSENT, ABSENT, [9, 0]])


def test_seconds_of_the_day_are_kept_and_odd_spaces_are_not(load: Load) -> None:
    trace = load("a.csv", "id,t,x,y\ncar 1,45352.5,0,0\ncar\u00a01,45352.6,2,0")
    assert (trace.ids, trace.start_s, trace.epoch_s) == (("car 1",), 45352.5, None)


def test_a_row_without_a_time_is_reported(load: Load) -> None:
    with pytest.warns(UserWarning, match="line 5: the time is blank; it is left out, like 1 more"):
        assert_is_the_table(load("a.csv", PLAIN + "a,,7,7\nc,NaN,7,7"))


def test_latitude_is_north(load: Load) -> None:
    trace = load("a.csv", "t,Latitude,Longitude\n0,0,30\n1,0.001,30")
    assert_allclose(trace.positions(1) - trace.positions(0), [[0, 110.574]], atol=0.001)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROWS, "lines 1 to 50 have no header"),
        (PLAIN + "a,20,1,5,2,5", "line 5: 6 cells.* decimal commas"),
        (PLAIN + "Total,15,2008,6.25", "line 5: 'Total' is a summary row"),
        ("id,t,x,y\n,ms,km,km\n" + ROWS, "line 2: has no numbers"),
        (PLAIN + "a,20,1", "line 5: 3 cells"),
        (PLAIN + "a,20,1,", "line 5: y is ''"),
        (PLAIN + ",20,1,1", "line 5: the id is blank"),
        (PLAIN + 'a,20,"1,5",1', "line 5: x is '1,5', not a number with the decimal mark '.'"),
        (PLAIN + "a,2024-05-01,1,1", "line 5: .* line 2 has a number"),
        ('id,t,x,y,note\na,0,0,0,"oops\n' + ROWS, "line 2: a quotation mark is not closed"),
        (timed("01/02/2024", "02/02/2024", "13/02/2024"), "line 2: .* which part is the day"),
        (timed("13/02/2024", "14/02/2024", "02/15/2024"), "line 4: .* which part is the day"),
        (timed("", "", ""), "line 2: the time is blank"),
        (timed("23:59:55", "00:00:05", "00:00:00"), "line 3: .* add dates"),
        (timed("2024-05-01T10:00Z", "2024-05-01T11:00", ""), "line 3: .* without a zone"),
    ],
)
def test_errors_name_the_line(load: Load, text: str, message: str) -> None:
    with pytest.raises(TraceError, match=f"a.csv: {message}"):
        load("a.csv", text)


def test_a_node_does_not_glide_through_a_night_without_recordings(load: Load) -> None:
    night = (0, 1, 2, 30_000, 30_001)
    rows = [f"cab,{t},{t},0" for t in night] + [f"parked,{t},5,0" for t in night]
    text = "\n".join(["id,t,x,y", *rows, "sparse,0,0,0", "sparse,30000,60,0"])
    assert_allclose(load("a.csv", text).positions(15_000), [ABSENT, [5, 0], [30, 0]])
    assert load("a.csv", text, max_gap_s=np.inf).positions(15_000)[0, 0] == 15_000
