"""Cases: what a team is asked, with the label kept apart from it."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from beam_ray.core.errors import InputError
from beam_ray.core.plan import Plan
from beam_ray.core.trace import Job
from beam_ray.data.columns import Columns, Layout
from beam_ray.data.files import NESTING_LIMIT, read_rows
from beam_ray.data.numerals import plain_number


@dataclass(frozen=True, slots=True)
class Case:
    """One task. `key` is a hash of the inputs that is the same in every process."""

    inputs: dict[str, str]
    answer: str | None = None
    typed: dict[str, Any] | None = field(default=None, repr=False, compare=False)  # the inputs, where not all are text
    rest: dict[Any, Any] = field(default_factory=dict, repr=False, compare=False)  # the row as read, without its task
    key: str = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        # The lengths keep ("ab", "c") apart from ("a", "bc").
        text = "".join([f"{len(name)}:{name}{len(value)}:{value}" for name, value in sorted(self.inputs.items())])
        digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16)
        object.__setattr__(self, "key", digest.hexdigest())

    def __hash__(self) -> int:
        return hash(self.key)

    @property
    def values(self) -> dict[str, Any]:
        """The inputs as a Python function expects them: a number in the row is still a number."""
        return self.typed or self.inputs

    def job(self, plan: Plan | None = None) -> Job:
        return Job(self.values, self.key, plan, label=self.answer)


class Examples(NamedTuple):
    """The cases that count as evidence: distinct, and all labelled or none."""

    cases: list[Case]
    duplicates: int
    unlabelled: int  # left out, because others have labels
    signature: str


def read_cases(
    source: str | Path | Iterable[Mapping[str, Any]],
    *,
    task_field: str | None = None,
    answer_field: str | None = None,
    need_task: bool = True,
) -> Iterator[Case]:
    """Stream the cases of a file or of rows in memory. A bad row raises InputError when it is reached."""
    columns = Columns(task_field, answer_field, need_task)
    rows: Iterable[tuple[int, Any]]
    if isinstance(source, str | os.PathLike):
        name, (unit, rows) = str(source), read_rows(Path(source), columns)
    else:
        name, unit, rows = "the data", "row", enumerate(source, 1)

    names: tuple[Any, ...] = ()
    layout = None
    for number, row in rows:
        try:
            if type(row) is not dict and not isinstance(row, Mapping):
                raise InputError(f'expected a row like {{"task": ..., "answer": ...}}, but found {row!r:.60}.')
            if not any(map(_filled, row.values())):
                continue
            if layout is None or tuple(row) != names:
                names = tuple(row)
                layout = columns.layout(names, first=layout is None)
            case = _case(row, layout, need_task)
        except InputError as error:
            raise InputError(f"{name}, {unit} {number}: {error}") from None
        yield case
    if layout is None:
        raise InputError(f"{name} has no rows. Give at least one, with a task and optionally an answer.")


def distinct(cases: Iterable[Case], fields: Collection[str] | None = None) -> list[Case]:
    """The cases without repeats, in order. `fields` are the inputs that the team reads; by default all count."""
    seen: dict[frozenset[tuple[str, str]], tuple[int, Case]] = {}
    for number, case in enumerate(cases, 1):
        read = {name: text for name, text in case.inputs.items() if fields is None or name in fields} or case.inputs
        identity = frozenset((name, words) for name, text in read.items() if (words := " ".join(text.split())))
        first, kept = seen.setdefault(identity, (number, case))
        if case.answer is None or case.answer == kept.answer:
            continue
        if kept.answer is None:
            seen[identity] = number, case
        elif label_key(kept.answer) != label_key(case.answer):
            task = read.get("task") or " ".join(read.values())
            raise InputError(
                f"cases {first} and {number} ask the same ({task[:80]!r}) but have different answers, "
                f"{kept.answer[:80]!r} and {case.answer[:80]!r}. Correct or remove one of them."
            )
    return [case for _, case in seen.values()]


def label_key(label: str) -> str:
    return plain_number(label) or " ".join(label.casefold().split())


def _filled(value: Any) -> bool:
    return bool(as_text(value).strip())


def _case(row: Mapping[Any, Any], layout: Layout, need_task: bool) -> Case:
    inputs = {name: as_text(row[column]) for name, column in layout.inputs}
    if need_task and not inputs["task"].strip():
        raise InputError(f"the task ({dict(layout.inputs)['task']!r}) is empty. Fill it in or remove the row.")
    typed = {name: row[column] for name, column in layout.inputs if type(row[column]) is not str}
    label = None if layout.answer is None else as_text(row[layout.answer]).strip() or None
    task = dict(layout.inputs).get("task")
    return Case(inputs, label, inputs | typed if typed else None, {k: v for k, v in row.items() if k != task})


def as_text(value: Any) -> str:
    """A cell as a prompt shows it, the same from every file format."""
    if isinstance(value, str):
        if not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError as error:
                raise InputError(f"{value[error.start]!r} is half a character. Complete or remove it.") from None
        return value
    if type(value) is int:
        return str(value)
    if hasattr(value, "tolist"):  # NumPy
        value = value.tolist()
    if value is None or (isinstance(value, float) and value != value):
        return ""
    if isinstance(value, bytes):
        raise InputError("a field holds bytes. Only text can go into a prompt, so decode or drop that column.")
    if isinstance(value, float) and value.is_integer():  # one missing value turns a column of integers into floats
        return str(int(value))
    if isinstance(value, bool | list | tuple | dict):
        _check_nesting(value)
        return as_text(json.dumps(value, ensure_ascii=False, default=as_text))
    return str(value)


def _check_nesting(value: Any) -> None:
    level = [value]
    for _ in range(NESTING_LIMIT + 1):
        level = [item for item in level if isinstance(item, list | tuple | dict)]
        if not level:
            return
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
    raise InputError(f"a field is nested more than {NESTING_LIMIT} levels deep. Flatten it.")
