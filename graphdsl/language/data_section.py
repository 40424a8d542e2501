"""The `data` section, already held to the schema, as a DataConfig."""

import re
from pathlib import Path

from graphdsl.core import expressions
from graphdsl.core.config import EVERY, Arrays, DataConfig, Download, Files, Formula, LibraryDataset, Source, Table
from graphdsl.core.diagnostics import Diagnostic, Origin, SpecError, error, listing
from graphdsl.core.graph import Yaml
from graphdsl.language.documents.placed import FAULTY, Placed
from graphdsl.language.schema import SOURCES
from graphdsl.language.values import Names

# A `$` inside quotes or backticks belongs to that text.
_PARAMETER = re.compile(r"""(?P<text>"[^"]*"|'[^']*'|`[^`]*`)|\$[A-Za-z_]\w*""")


def read_data(section: Placed, folder: Path, names: Names, diagnostics: list[Diagnostic]) -> DataConfig:
    split = section.get("split") or Placed(None, section.span)
    group, time = (column.text() if (column := split.get(key)) else None for key in ("group", "time"))
    derive = {name: _formula(item, names, diagnostics) for name, item in section.entries("derive").items()}
    where = section.get("where")
    shares: dict[str, Yaml] = {
        key: _share(item, diagnostics) for key in ("validation", "test") if (item := section.get(key))
    }
    config = DataConfig(
        base=folder / section.setting("folder", ""),
        origin=Origin(section.span, section.value_spans() | split.value_spans()),
        source=_source(section, diagnostics),
        downloads=tuple(_download(item, diagnostics) for item in section.each("download") if not item.is_faulty()),
        derive={name: formula for name, formula in derive.items() if formula},
        where=_formula(where, names, diagnostics) if where else None,
        group=group,
        time=time,
        every=_every(split, diagnostics),
        date_formats={time: spelled} if time and (spelled := split.setting("format")) else {},
        seed=section.setting("seed"),
        **shares,
    )
    fractions = [share for share in (config.validation, config.test) if isinstance(share, float)]
    if sum(fractions) >= 1:
        message = f"validation ({fractions[0]:g}) and test ({fractions[1]:g}) leave no rows to train on"
        diagnostics.append(error("bad-value", message, config.origin.at(next(iter(shares)))))
    return config


def _every(split: Placed, diagnostics: list[Diagnostic]) -> str | float | None:
    every = split.setting("every")
    if every is not None and not split.get("time"):
        diagnostics.append(error("missing-key", "`every` needs `time`", split.key_spans["every"]))
    elif isinstance(every, str) and every != "row" and not EVERY.fullmatch(every):
        hint = "write a count and a unit, such as 30s, 15min, 1h, 1d, 1w, 3mo or 1y; or a number; or `row`"
        diagnostics.append(error("bad-value", f"`{every}` is not a step", split.value["every"].span, hint))
    return every


def _source(section: Placed, diagnostics: list[Diagnostic]) -> Source | None:
    kinds = [kind for kind in SOURCES if section.get(kind)]
    if len(kinds) > 1:
        message = f"rows come from one source, but this has {listing(kinds)}"
        diagnostics.append(error("bad-value", message, section.key_spans[kinds[1]]))
    if not kinds or section.value[kinds[0]].is_faulty():
        return None
    given = section.value[kinds[0]]
    if kinds[0] == "table":
        return _table(given, diagnostics)
    if kinds[0] == "arrays":
        return Arrays(given.plain(), given.span)
    return Files(given.value, given.span) if kinds[0] == "files" else LibraryDataset(given.value, given.span)


def _table(given: Placed, diagnostics: list[Diagnostic]) -> Table:
    path = given.get("path") or given
    columns: dict[str, None] = {}
    for item in given.each("columns"):
        if item.text() in columns:
            diagnostics.append(error("repeated-name", f"the column `{item.text()}` is named twice", item.span))
        columns[item.text()] = None
    settings = {key: given.setting(key) for key in ("header", "sheet", "encoding", "decimal")}
    return Table(path.value, path.span, tuple(columns) or None, **settings)


def _share(given: Placed, diagnostics: list[Diagnostic]) -> float | Source:
    if given.is_faulty():
        return 1
    if isinstance(given.value, dict):
        return _source(given, diagnostics) or 1
    if isinstance(given.value, str):
        if given.value.endswith("%"):
            diagnostics.append(error("bad-value", "a share is a fraction", given.span, "for 20%, write 0.2"))
        return Arrays(given.value, given.span) if given.value.endswith(".npz") else Table(given.value, given.span)
    if given.value > 1 and given.value != int(given.value):
        diagnostics.append(error("bad-value", "this must be a fraction below 1 or a whole row count", given.span))
    return given.value if 0 < given.value < 1 else int(given.value)


def _download(given: Placed, diagnostics: list[Diagnostic]) -> Download:
    url, digest = given.get("url") or given, given.get("sha256")
    if not re.match(r"https?://", url.value, re.IGNORECASE):
        diagnostics.append(error("bad-value", "a download's address starts with https:// or http://", url.span))
    if digest and not re.fullmatch(r"[0-9a-fA-F]{64}", digest.text()):
        diagnostics.append(error("bad-value", "`sha256` is 64 hexadecimal digits", digest.span))
    return Download(url.value, url.span, digest.text() if digest else None)


def _formula(given: Placed, names: Names, diagnostics: list[Diagnostic]) -> Formula | None:
    def literal(match: re.Match[str]) -> str:
        return match["text"] or f"({names.resolve(Placed(match[0], given.span)).plain()!r})"

    if given.value is FAULTY:
        return None
    try:
        formula = Formula(_PARAMETER.sub(literal, given.text()), given.span)
        _ = formula.reads  # raises unless it parses, with each `lag` in order
        return formula
    except expressions.ExpressionError as fault:
        hint = fault.hint or "put a column's name in backticks where it holds spaces or signs"
        diagnostics.append(error(fault.code, str(fault), given.span, hint))
    except SpecError as fault:
        diagnostics += fault.diagnostics
    return None
