"""Names from users stay text."""

import re
from html.parser import HTMLParser

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from scenarios import tiny

from cflenv.experiments import benchmark
from cflenv.experiments.benchmarking.runner import FailedJobsWarning
from cflenv.experiments.common.labels import printable
from cflenv.experiments.evaluation.formats import Table, as_latex, as_markdown

NAMES = [
    "<script>alert(1)</script>&amp;",
    "=1+1",
    r"[2pt] \input{x} $a_b^c$ 5% & #1 ~ --",
    "a|b *c* _d_ `e` [f](g) {{ 7 }}",
    "_é策略\x1b[2J\nnext",
]
SCENARIO = '"><img src=x> | $'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.texts = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text.strip())


def rendered(markdown):
    return Page(MarkdownIt("js-default", {"html": True}).render(markdown))


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    def fails(seen):
        raise ValueError("</pre><script>")

    folder = tmp_path_factory.mktemp("names")
    policies = dict.fromkeys(NAMES, "nearest") | {"broken": fails}
    with pytest.warns(FailedJobsWarning):
        benchmark(policies, {SCENARIO: tiny()}, seeds=range(2), num_tests=2, tune=False, out=folder)
    return folder


def test_html_shows_names_and_loads_nothing(out):
    page = Page((out / "report.html").read_text("utf-8"))
    assert {SCENARIO, *map(printable, NAMES)} <= set(page.texts)
    assert "script" not in page.tags
    assert sorted(address.partition(",")[0] for address in page.addresses) == [
        "#failures",
        "data:image/svg+xml;base64",
    ]


def test_text_and_csv_keep_a_row_for_each(out):
    text = (out / "tables.txt").read_text("utf-8")
    *table, origins = text.splitlines()
    assert len(table) == 3 + len(NAMES) + 1
    assert origins.endswith(f": {', '.join(map(printable, NAMES))}.")
    assert "\x1b" not in text
    saved = pd.read_csv(out / "summary.csv")["policy"].tolist()
    assert saved == [NAMES[0], "'=1+1", *map(printable, NAMES[2:]), "broken"]


def test_markdown_shows_names(out):
    page = rendered((out / "tables.md").read_text("utf-8"))
    assert {SCENARIO, *map(printable, NAMES)} <= set(page.texts)


HOSTILE = st.text("a1_*`[]()<>!|\\&#;~$%^{}:/- é", min_size=1, max_size=12).filter(str.strip)


@given(HOSTILE)
def test_any_name_is_text_in_markdown_and_latex(name):
    table = Table(name, [name, "return"], [[name, "-1.0"]], 1)
    page = rendered(as_markdown(table))
    assert page.tags == {"h3", "table", "thead", "tbody", "tr", "th", "td"}
    assert page.texts.count(name.strip()) == 3

    row = as_latex(table).splitlines()[8].removesuffix(r" & $-$1.0 \\")
    inert = r"\\[&%$#_{}]|\\text[a-z]+\{\}|\{[\[\]*]?\}"
    assert not re.search(r"[\\&%$#_{}~^\[*]", re.sub(inert, "", row))
