"""Rows from JSONL, JSON, CSV, TSV and Parquet files, each with its place in the file."""

from __future__ import annotations

import csv
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from beam_ray.core.errors import InputError
from beam_ray.data.columns import Columns

FILE_LIMIT = 16 * 2**30
JSON_LIMIT = 256 * 2**20  # a JSON document is the one format that is read whole
ROW_LIMIT = 16 * 2**20
NESTING_LIMIT = 100
HEADER_WITHIN = 50  # lines

NumberedRows = Iterator[tuple[int, Any]]


def read_rows(path: Path, columns: Columns) -> tuple[str, NumberedRows]:
    """What the file's rows are counted in ("line" or "row"), and the numbered rows."""
    try:
        _check_size(path, FILE_LIMIT, "Split it.")
        match path.suffix.lower():
            case ".jsonl" | ".ndjson" | ".json":
                return ("line", _json_lines(path)) if _is_json_lines(path) else ("row", _json(path, columns))
            case ".csv":
                return "line", _table(path, columns, ",;\t|")
            case ".tsv":
                return "line", _table(path, columns, "\t,;|")
            case ".parquet":
                return "row", _parquet(path)
    except OSError as error:
        raise _unreadable(path, error) from None
    raise InputError(f"{path} is not a .jsonl, .json, .csv, .tsv or .parquet file. Save it as one of those.")


def _check_size(path: Path, limit: int, cure: str) -> None:
    if path.stat().st_size > limit:
        raise InputError(f"{path} is larger than the limit of {limit // 2**20:,} MiB. {cure}")


def _unreadable(path: Path, error: OSError) -> InputError:
    return InputError(f"cannot read {path} ({error.strerror}). Check the path.")


def _lines(path: Path, limit: int = ROW_LIMIT) -> Iterator[str]:
    number = 1
    try:
        with path.open(encoding="utf-8-sig") as file:
            while line := file.readline(limit + 1):
                if len(line) > limit:
                    raise InputError(f"{path}, line {number}: over the limit of {limit:,} characters. Shorten the row.")
                yield line
                number += 1
    except UnicodeDecodeError as error:
        number += error.object.count(b"\n", 0, error.start)  # text is decoded a block ahead
        raise InputError(f"{path}, line {number}: not UTF-8 text. Save the file as UTF-8.") from None
    except OSError as error:
        raise _unreadable(path, error) from None


def _parse(text: str, path: Path, line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        near = text[max(0, error.pos - 20) : error.pos + 20]
        raise InputError(
            f"{path}, line {line + error.lineno - 1}: not valid JSON near {near!r} ({error.msg}). "
            "Write one whole object a line, or one list of objects."
        ) from None
    except RecursionError:
        raise InputError(f"{path}, line {line}: nested more than {NESTING_LIMIT} levels deep. Flatten it.") from None
    except ValueError:
        raise InputError(f"{path}, line {line}: a number has too many digits. Put it in quotes.") from None


def _is_json_lines(path: Path) -> bool:
    """People save either layout under either suffix, so the first two lines decide."""
    head = list(islice(filter(None, map(str.strip, _lines(path, JSON_LIMIT))), 2))
    if len(head) == 2 and head[0].startswith("{") and head[0] != "{":
        return head[1].startswith("{") and not head[0].endswith("[")
    return not head or (path.suffix.lower() != ".json" and not head[0].startswith("[") and head[0] != "{")


def _json_lines(path: Path) -> NumberedRows:
    for number, line in enumerate(_lines(path), 1):
        if line := line.strip():
            yield number, _parse(line, path, number)


def _json(path: Path, columns: Columns) -> NumberedRows:
    _check_size(path, JSON_LIMIT, "Save it as JSONL, which is streamed.")
    document = _parse("".join(_lines(path, JSON_LIMIT)), path, 1)
    if isinstance(document, dict):
        tables = [rows for rows in document.values() if isinstance(rows, list) and rows and isinstance(rows[0], dict)]
        plain = [name for name, value in document.items() if not isinstance(value, list | dict)]
        if any(map(columns.names_task, plain)) or (plain and not tables):
            document = [document]
        elif len(tables) == 1:  # {"data": [...]}
            document = tables[0]
    if not isinstance(document, list):
        raise InputError(f'{path} does not hold one list of rows. Write it as [{{"task": ..., "answer": ...}}, ...].')
    yield from enumerate(document, 1)


def _table(path: Path, columns: Columns, delimiters: str) -> NumberedRows:
    csv.field_size_limit(max(csv.field_size_limit(), ROW_LIMIT))
    lines = _lines(path)
    head = list(islice(lines, HEADER_WITHIN))
    delimiter, skipped = _find_header(head, columns, delimiters)
    records = _records(chain(head[skipped:], lines), delimiter, skipped, path)
    number, header = next(records, (1, []))
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"{path}, line {number}: two columns are called {repeated[0]!r}. Rename or remove one.")
    width = max((index for index, name in enumerate(header, 1) if name), default=0)

    for number, cells in records:
        if cells == header:  # files joined end to end
            continue
        if len(cells) < width or any(cells[width:]):
            raise InputError(
                f"{path}, line {number}: {len(cells)} cell(s), from {cells[0][:40]!r}, under a header of {width}. "
                f"Give each column a cell, and put text that holds {delimiter!r} or a line break in double quotes."
            )
        row = dict(zip(header, cells, strict=False))
        row.pop("", None)  # an index or a margin
        yield number, row


def _records(lines: Iterable[str], delimiter: str, skipped: int, path: Path) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the line where it starts."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = skipped + 1
    try:
        for record in reader:
            if any(cells := [cell.strip() for cell in record]):
                yield number, cells
            number = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {number}: a quoted cell does not end properly ({error}). Put the whole cell in double "
            'quotes, and write each quote inside it as "".'
        ) from None


def _find_header(head: list[str], columns: Columns, delimiters: str) -> tuple[str, int]:
    """The delimiter, and the number of lines (a title, a note) above the header.

    The header names the task's column and is as wide as the rows below it. Of equals, the first wins.
    """
    best, found = (False, False, False, 0), (delimiters[0], 0)
    for delimiter in delimiters:
        records: list[tuple[int, list[str]]] = []
        with suppress(InputError):  # the wrong delimiter, or a cell that runs on past these lines
            records.extend(_records(head, delimiter, 0, Path()))
        widths = Counter(len(cells) for _, cells in records)
        for number, cells in records:
            named = (columns.need_task or bool(columns.task_field)) and any(map(columns.names_task, cells))
            wide = sum(map(bool, cells)) > 1
            usual = 2 * widths[len(cells)] > len(records)
            rank = named, wide and (named or usual), usual, widths[len(cells)] if wide else 0
            if rank > best:
                best, found = rank, (delimiter, number - 1)
    return found


def _parquet(path: Path) -> NumberedRows:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
            batches = file.iter_batches(batch_size=1024, columns=names, use_threads=False)
            yield from enumerate(chain.from_iterable(batch.to_pylist() for batch in batches), 1)
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{path} is not a readable Parquet file ({error}). Export it again.") from None
