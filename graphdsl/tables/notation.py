"""Numbers as people write them: decimal commas, grouped thousands, typographic signs and currencies."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

PROBED_CELLS = 1000  # Arrow is slow to fail, since it words an error for every bad cell, so a few are tried first
MARKS = (".", ",")
MISSING_NUMBERS = ("", "?", "na", "n/a", "#n/a", "nan", "null")

# `1.234` and `1,234`: either mark could start a fraction or group the thousands.
AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"

_CURRENCY = r"[A-Z]{0,2}\p{Sc}"  # `€`, `R$`, `US$`
_AMOUNT = r"[\d.,](?:[\d.,' \x{2019}]*\d)?"
# What a spreadsheet's currency and accounting formats write, with the bare number that each stands for.
_AMOUNTS = {
    rf"^([+-]?) ?{_CURRENCY} *([+-]?{_AMOUNT})$": r"\1\2",
    rf"^([+-]?{_AMOUNT}) *{_CURRENCY}$": r"\1",
    rf"^(?:\({_CURRENCY} *|{_CURRENCY} *\()({_AMOUNT})\)$": r"-\1",
    rf"^\(({_AMOUNT}) *{_CURRENCY}\)$": r"-\1",
    rf"^(?:{_CURRENCY} *-|- +{_CURRENCY})$": "0",
}

_SWAPPED_MARKS = bytes.maketrans(b",.", b".,")


def plain_floats(cells: pa.ChunkedArray, decimal: str) -> np.ndarray | None:
    """The fast path, for a column of bare numbers and empty cells; None for any other."""
    try:
        _cast(cells[:PROBED_CELLS], decimal)
        return _cast(cells, decimal).to_numpy()
    except pa.ArrowInvalid:
        return None


def _cast(cells: pa.ChunkedArray, decimal: str) -> pa.ChunkedArray:
    chunks = [_for_arrow(chunk, decimal) for chunk in cells.chunks if len(chunk)]
    return pa.chunked_array(chunks, pa.string()).cast(pa.float64())


def _for_arrow(cells: pa.Array, decimal: str) -> pa.Array:
    """Make empty cells null and decimal commas points, copying only the buffers that change."""
    offsets = np.frombuffer(cells.buffers()[1], np.int32, len(cells) + 1, 4 * cells.offset)
    text = cells.buffers()[2]
    if decimal == ",":
        text = pa.py_buffer(text[offsets[0] : offsets[-1]].to_pybytes().translate(_SWAPPED_MARKS))
        offsets = offsets - offsets[0]
    present = offsets[1:] > offsets[:-1]
    if cells.null_count:
        present &= cells.is_valid().to_numpy(zero_copy_only=False)
    validity = None if present.all() else pa.py_buffer(np.packbits(present, bitorder="little"))
    return pa.Array.from_buffers(pa.string(), len(cells), [validity, pa.py_buffer(offsets), text])


def tidied_numbers(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """The cells in plain characters, and null where they stand for a missing number."""
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
        cells = pc.replace_substring_regex(cells, r"\p{Zs}", " ")
    cells = pc.ascii_trim_whitespace(cells)
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING_NUMBERS)), None, cells)


def currencies(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """The currency sign in each cell, or null."""
    return pc.struct_field(pc.extract_regex(cells, f"(?P<sign>{_CURRENCY})"), "sign")


def without_currency(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Tidied cells, with each amount of money as a bare number."""
    for amount, number in _AMOUNTS.items():
        cells = pc.replace_substring_regex(cells, amount, number)
    return cells


def written_with(cells: pa.ChunkedArray, decimal: str) -> pa.ChunkedArray:
    """Which cells are numbers if `decimal` marks the fraction."""
    group = f"[{other_mark(decimal)} '\N{RIGHT SINGLE QUOTATION MARK}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}})"  # the last as in India
    return pc.match_substring_regex(cells, rf"^[+-]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?$")


def is_number(cells: Sequence[str]) -> np.ndarray:
    """Which cells are numbers under either mark, or stand for a missing one."""
    tidied = without_currency(tidied_numbers(pa.chunked_array([cells], pa.string())))
    return pc.or_(*(written_with(tidied, mark) for mark in MARKS)).fill_null(True).to_numpy()


def other_mark(mark: str) -> str:
    return "," if mark == "." else "."


def evident_marks(cells: pa.ChunkedArray) -> dict[str, int]:
    """How many cells can be read with only one decimal mark, for each mark that some cell calls for."""
    fits = {mark: written_with(cells, mark) for mark in MARKS}
    counts = {mark: pc.sum(pc.and_not(fits[mark], fits[other_mark(mark)])).as_py() for mark in MARKS}
    return {mark: count for mark, count in counts.items() if count}


def mark_shown_by_padding(cells: pa.ChunkedArray) -> str | None:
    """`12,500` beside `980` has grouped thousands: a format with three decimals would have written `980,000`."""
    if not pc.any(pc.match_substring_regex(cells, r"^[+-]?[1-9]\d{0,2}$")).as_py():
        return None
    padded = [mark for mark in MARKS if pc.any(pc.match_substring_regex(cells, rf"[{mark}]\d\d0$")).as_py()]
    return other_mark(padded[0]) if len(padded) == 1 else None


def as_floats(cells: pa.ChunkedArray, decimal: str) -> pa.ChunkedArray:
    """The values of cells that are all `written_with` this mark."""
    for group in (other_mark(decimal), " ", "'", "\N{RIGHT SINGLE QUOTATION MARK}"):
        cells = pc.replace_substring(cells, group, "")
    return pc.replace_substring(cells, decimal, ".").cast(pa.float64())
