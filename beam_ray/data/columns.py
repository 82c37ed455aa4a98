"""Which column is the task and which is the label, by matching normalised names against lists of aliases."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from beam_ray.core.errors import InputError

# Names in the second group of each pair often mean something else, so they count only when the first finds nothing.
TASK_NAMES = ("task", "question", "prompt", "problem"), ("query", "instruction", "input", "text")
ANSWER_NAMES = (
    (
        *("answer", "label", "gold", "goldanswer", "goldlabel", "groundtruth", "correctanswer", "finalanswer"),
        *("expectedanswer", "expectedoutput", "referenceanswer", "answerkey"),
    ),
    ("target", "expected", "solution", "output"),
)


@dataclass(frozen=True, slots=True)
class Layout:
    inputs: tuple[tuple[str, Any], ...]  # (the name in a template, the column)
    answer: Any | None


@dataclass(frozen=True, slots=True)
class Columns:
    """What the user said about the columns."""

    task_field: str | None
    answer_field: str | None
    need_task: bool

    def names_task(self, name: str) -> bool:
        if self.task_field:
            return _fold(name) == _fold(self.task_field)
        return any(_fold(name) in group for group in TASK_NAMES)

    def layout(self, names: tuple[Any, ...], *, first: bool) -> Layout:
        """Sort a row's columns. Only the first row must have --answer-field: later ones may be unlabelled."""
        answer = _pick([n for n in names if n != self.task_field], "answer", self.answer_field, ANSWER_NAMES)
        if answer is None and self.answer_field and first:
            raise InputError(f"there is no column {self.answer_field!r}, only {_listed(names)}. Check --answer-field.")

        # A team that does not read {task} may read {question} or {prompt}, so those keep their names.
        groups = TASK_NAMES if self.need_task else (("task",),)
        task = _pick([n for n in names if n != answer], "task", self.task_field, groups)
        if task is None and (self.need_task or self.task_field):
            raise InputError(
                f"there is no column {self.task_field or 'task'!r}, only {_listed(names)}. "
                "Add it, or name the task's column with --task-field."
            )

        hidden = {*ANSWER_NAMES[0], *([] if answer is None else [_fold(answer)])}
        inputs = {str(n).strip(): n for n in names if n != task and _fold(n) not in hidden}
        if task is not None:
            inputs["task"] = task
        return Layout(tuple(inputs.items()), answer)


def _pick(names: Sequence[Any], role: str, given: str | None, groups: Sequence[Sequence[str]]) -> Any | None:
    if (given or role) in names:
        return given or role
    for group in [[_fold(given)]] if given else groups:
        found = [name for name in names if _fold(name) in group]
        if len(found) > 1:
            raise InputError(f"the {role} could be any of {_listed(found)}. Choose one with --{role}-field.")
        if found:
            return found[0]
    return None


@lru_cache(maxsize=1024)
def _fold(name: Any) -> str:
    """`Ground Truth`, `ground_truth` and `groundTruth` are one name."""
    return "".join(filter(str.isalnum, str(name).casefold())) or str(name)


def _listed(names: Sequence[Any]) -> str:
    return ", ".join(f"{name!r:.60}" for name in names[:20])
