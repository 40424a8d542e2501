import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphdsl.language import read_value, write_yaml
from graphdsl.language.documents.parser import read_text
from tests.language.specs import diagnostics, with_steps, written

TEXT = st.text(st.characters(exclude_categories=("Cs", "Cc", "Cn", "Zl", "Zp")), max_size=8) | st.sampled_from(
    ["1e-3", "no", "0o7", "007", "~", "", "null", ".5", "2024-01-01", "(3, 3)", "max(a", "<<", "a: b", "1_000"]
)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(10**12), 10**12)
    | st.floats(allow_nan=False, allow_infinity=False)
    | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("1e-3", 0.001), ("1.", 1.0), ("-.inf", -math.inf), ("010", 10), ("0o10", 8), ("0x1F", 31), ("~", None)],
        *[("True", True), ("no", "no"), ("on", "on"), ("2024-01-01", "2024-01-01"), ("1_000", "1_000")],
        *[("1:30", "1:30"), ("'1'", "1"), ("!!str 1", "1")],
    ],
)
def test_scalars_follow_the_core_schema(text, value):
    found = read_value(text)
    assert (found, type(found)) == (value, type(value))


@given(VALUES)
def test_what_is_written_reads_back(value):
    assert read_value(write_yaml(document := {"a": value, "b": {"compute": value, "apply": value}})) == document


@given(VALUES)
def test_json_reads_as_the_json_library_reads_it(value):
    assert read_value(json.dumps(value, ensure_ascii=False)) == value


def test_merges_give_way_to_own_keys_and_to_earlier_merges():
    text = "a: &a {p: 1, q: 1}\nb: &b {q: 2, r: 2}\nc: {p: 3, <<: [*a, *b]}"
    assert read_value(text)["c"] == {"p": 3, "q": 1, "r": 2}


def test_values_know_their_places():
    span = read_text("a:\n  b: [1, two]\n", "f.yaml", []).value["a"].value["b"].value[1].span
    assert (span.line, span.column, span.length) == (2, 10, 3)


def test_a_file_from_windows_reads_the_same():
    path = written("")
    path.write_bytes(b"\xef\xbb\xbf" + with_steps("{Dence: 1}").lstrip().replace("\n", "\r\n").encode())
    (found,) = diagnostics(path)
    assert str(found) == str(*diagnostics(with_steps("{Dence: 1}")))


def test_a_file_that_is_not_text_is_refused():
    path = written("")
    path.write_bytes(b"inputs:\n  \xff\xfe")
    (found,) = diagnostics(path)
    assert (found.message, found.span.line) == ("this file is not UTF-8 text", 2)


def test_text_indented_with_no_break_spaces_reads_as_it_looks():
    assert diagnostics(with_steps("\n      - Flatten").replace("  ", "\xa0\xa0").replace("- ", "-\xa0")) == ()
