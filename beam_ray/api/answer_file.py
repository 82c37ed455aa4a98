"""The file of answers: JSON lines, or CSV where its name says so."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Callable
from typing import Any, TextIO

from beam_ray.data.cases import as_text
from beam_ray.engine.runner import Answer, Job
from beam_ray.programs.team.team import Team

COLUMNS = ("task", "output", "prediction", "score", "tokens", "usd", "error", "warnings")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_LINE_BREAKS = re.compile("[\x85\u2028\u2029]")  # JSON allows them, but many readers split lines there


def row_of(team: Team, job: Job, answer: Answer) -> dict[str, Any]:
    warnings = [f"{team.name(turn.call)}: cut at max_tokens" for turn in answer.turns if turn.reply.cut]
    warnings += [f"{team.name(turn.call)}: usage not reported" for turn in answer.turns if turn.reply.estimated]
    task = as_text(job.inputs["task"]) if "task" in job.inputs else None
    values = (task, answer.output, answer.prediction, answer.score, answer.cost.tokens, answer.cost.dollars)
    return dict(zip(COLUMNS, (*values, answer.error, warnings), strict=True))


def row_writer(file: TextIO, suffix: str) -> Callable[[dict[str, Any]], object]:
    if suffix.lower() not in (".csv", ".tsv"):
        encode = json.JSONEncoder(ensure_ascii=False).encode
        return lambda row: file.write(_one_line(encode(row)) + "\n")
    file.write("\ufeff")  # without it, Excel misreads UTF-8
    table = csv.writer(file, "excel-tab" if suffix.lower() == ".tsv" else "excel")
    table.writerow(COLUMNS)
    return lambda row: table.writerow(map(_inert, (row | {"warnings": "; ".join(row["warnings"])}).values()))


def _one_line(text: str) -> str:
    return text if text.isascii() else _LINE_BREAKS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that looks like a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
