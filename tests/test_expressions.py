import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphdsl.core.diagnostics import Span, SpecError
from graphdsl.core.expressions import ExpressionError, parse
from graphdsl.language.documents.placed import place
from graphdsl.language.values import top_level_names

PARAMS = {"a": 3, "b": -2.5, "items": (1, 2, 3)}
ARITHMETIC = st.recursive(
    st.sampled_from(["$a", "$b", "0", "7", "0.5", "$items[1]", "len($items[:2])", "True"]),
    lambda inner: st.one_of(
        st.builds(
            "({} {} {})".format,
            inner,
            st.sampled_from(["+", "-", "*", "/", "//", "%", "<", ">=", "==", "!=", "and", "or"]),
            inner,
        ),
        st.builds("({} if {} else {})".format, inner, inner, inner),
        st.builds("({} < {} <= {})".format, inner, inner, inner),
        st.builds("{}({}, {})".format, st.sampled_from(["min", "max"]), inner, inner),
        st.builds("({}{})".format, st.sampled_from(["-", "not "]), inner),
    ),
    max_leaves=8,
)
TOKENS = [
    *"()[]{},:.+-*/%<>@`'\"\\ \0",
    "**",
    "$a",
    "$items",
    "99999",
    "1e308",
    "range",
    "round",
    "len",
    "if",
    "else",
    "x",
]


def value_of(text):
    span = Span("spec.yaml")
    return top_level_names(place(PARAMS, span).value).evaluate(place(text, span)).frozen()


@settings(max_examples=300)
@given(ARITHMETIC)
def test_expressions_mean_what_python_means(text):
    try:
        expected = eval(text.replace("$", ""), dict(PARAMS))
    except ZeroDivisionError:
        with pytest.raises(SpecError, match=r"by zero|modulo"):
            value_of(text)
    else:
        assert value_of(text) == expected


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(TOKENS), max_size=9).map("".join))
def test_any_text_gives_a_plain_value_or_a_diagnostic(text):
    with contextlib.suppress(SpecError):
        assert isinstance(value_of(text), int | float | str | tuple)


@pytest.mark.parametrize("text", ["lambda: 1", "[n for n in $items]", "f'{$a}'", "(n := 1)", "{1: 2}", "max(*$items)"])
def test_other_python_is_refused(text):
    with pytest.raises(ExpressionError, match=r"cannot hold|not an expression"):
        parse(text)


@pytest.mark.parametrize("text", ["$a.__class__", "$a.real", "'x'.upper()", "open('f')", "'%99999999d' % $a"])
def test_nothing_reaches_pythons_objects(text):
    with pytest.raises(SpecError, match=r"there is no|only a function|does not apply"):
        value_of(text)


@pytest.mark.parametrize(
    "text", ["9 ** 9 ** 9", "$items * 10 ** 9", "[[0] * 999] * 999", "'a' * 10 ** 9", "-" * 5000 + "1"]
)
def test_growth_is_bounded(text):
    with pytest.raises(SpecError, match=r"too-large|not an expression"):
        value_of(text)


def test_a_comment_cannot_swallow_the_lines_after_it():
    with pytest.raises(ExpressionError, match="cannot hold a `#`"):
        parse("x * 2  # double\n+ 1")
    assert parse("`order #` == '#1'").names == ("order #",)


def test_names_may_be_quoted_or_numbered():
    assert parse("log(`a b`) + enc.1 * $k + '$not `this`'").names == ("a b", "enc.1", "$k")
