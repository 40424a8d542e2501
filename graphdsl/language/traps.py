"""YAML's own traps: text that people mean as one value and that YAML takes apart."""

import re

from graphdsl.core.diagnostics import Diagnostic, Span, error

_ITEM = r"\s*(?:-?[\d.]+(?:e-?\d+)?|None|null)\s*"
_PYTHON_TUPLE = re.compile(rf"\((?:(?:{_ITEM},)+(?:{_ITEM})?|(?:\s*\({_ITEM},{_ITEM}\)\s*,?)+)\s*\)")
_SYNTAX_HINTS = (
    (r"^ *\t", "indent with spaces, not tabs"),
    (r"[\w)]\[", 'quote this: inside `{}` or `[]`, a value with brackets needs quotes, as in "$x.shape[-1]"'),
    (r"\{\w+\}", 'quote this: a value with braces needs quotes, as in "{row}.jpg"'),
    (r"[:\[,-]\s*[`*@%!]", "quote this: a value that starts with one of ` * @ % ! needs quotes"),
    (r"^[^{\[]*: [^{\[]*: ", "quote this if it is text; if it is a mapping, put it in `{}` or on a line of its own"),
    (r"^ +(each|when|repeat|call):", "a step with a modifier needs a colon after its name, as in `- Flatten:`"),
)


def open_parentheses(text: str) -> int:
    return text.count("(") - text.count(")")


def syntax_hint(line: str) -> str | None:
    return next((hint for pattern, hint in _SYNTAX_HINTS if re.search(pattern, line[:2000])), None)


def python_tuple(text: str, span: Span) -> Diagnostic | None:
    if not text.startswith("(") or not _PYTHON_TUPLE.fullmatch(text[:2000]):
        return None
    listed = text.replace("(", "[").replace(")", "]").replace("None", "null").replace(",]", "]")
    return error("yaml-trap", f"YAML has no tuple `{text}`", span, f"write `{listed}`, or quote this if it is text")


def cut_at_comma(span: Span) -> Diagnostic | None:
    """The mistake, where a value with an open parenthesis ends at a comma and the line goes on to close it."""
    rest = (span.text or "")[(span.column or 1) - 1 :][:2000]
    depth = 0
    for position, char in enumerate(rest):
        depth += (char == "(") - (char == ")")
        if position >= span.length and depth <= 0:
            whole = rest[: position + 1] + re.split(r"[,}\]]", rest[position + 1 :])[0].rstrip()
            wide = Span(span.file, span.line, span.column, len(whole), span.text)
            message = f"YAML ends `{whole}` at its comma"
            return python_tuple(whole, wide) or error("yaml-trap", message, wide, f'quote this: "{whole}"')
    return None
