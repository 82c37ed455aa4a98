"""Scorers: exact match on the extracted answer, containment and token F1, or the user's own function."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

from beam_ray.core.errors import BeamRayError, InputError
from beam_ray.data.answers import (
    extract_choice,
    extract_math,
    extract_number,
    extract_text,
    folded,
    memoized,
    plain_text,
)
from beam_ray.data.clusters import UNSPACED
from beam_ray.data.latex import canonical
from beam_ray.data.numerals import NUMBER, flatten_fractions, plain_number, tidy
from beam_ray.data.statements import MAX_STATEMENT_LENGTH, statements
from beam_ray.models.thinking import without_thinking
from beam_ray.utils.references import resolve

_WORD = re.compile(rf"[{UNSPACED}]|(?<![\w)])-?\d++(?:[.,]\d++){{0,30}}+(?![a-z])|[^\W_{UNSPACED}]+[+#]*")


@dataclass(frozen=True)
class Scorer:
    """`score(reply, label)` is from 0 to 1. `extract(reply)` is the answer that votes, or None if there is none."""

    name: str
    score: Callable[[str, str], float]
    extract: Callable[[str], str | None] | None = None
    read_label: Callable[[str], object] | None = None  # gives nothing for a label that no reply can match
    expects: str = "a label that it can read"

    def check_label(self, answer: str) -> None:
        """Refuse a label that would score 0 whatever the team replied."""
        if self.read_label and not self.read_label(answer):
            raise InputError(
                f"the scorer {self.name!r} needs {self.expects}, but one answer is {answer[:80]!r}. "
                "Correct that row, or choose another scorer."
            )


def get_scorer(spec: str | Callable[[str, str], float] | Scorer) -> Scorer:
    """The scorer for a built-in name, a `module:function` or a function `f(prediction, answer)`."""
    if isinstance(spec, str) and spec in _BUILT_IN:
        return _BUILT_IN[spec]
    found = resolve(spec) if isinstance(spec, str) and ":" in spec else spec
    if isinstance(found, Scorer):
        return found
    if not callable(found):
        raise InputError(
            f"{spec!r} is not a scorer. Use {', '.join(_BUILT_IN)}, judge, or module:function for a function "
            "f(prediction, answer) of your own."
        )
    name = spec if isinstance(spec, str) else getattr(spec, "__name__", type(spec).__name__)
    extract = getattr(found, "extract", None)
    return Scorer(name, partial(_own_score, name, found), partial(_own_extract, name, extract) if extract else None)


def default_scorer(domain: str) -> str:
    name = re.sub(r"[^a-z0-9]", "", domain.lower())
    if name in ("math", "maths", "mathematics", "math500", "aime"):
        return "math"
    if name in ("gsm8k", "arithmetic", "svamp", "multiarith"):
        return "number"
    if name in ("multiplechoice", "choice", "mcq", "mmlu", "mmlupro", "arc", "aqua", "gpqa"):
        return "choice"
    return "exact"


def _own_score(name: str, function: Callable[[str, str], Any], reply: str, label: str) -> float:
    result = _call(name, function, reply, label)
    if not hasattr(result, "__float__") or not 0 <= result <= 1:
        raise BeamRayError(f"the scorer {name!r} returned {result!r:.80}. It must return a number from 0 to 1.")
    return float(result)


def _own_extract(name: str, function: Callable[[str], Any], reply: str) -> str | None:
    answer = _call(name, function, reply)
    return None if answer is None else str(answer) or None


def _call(name: str, function: Callable[..., Any], reply: str, *rest: str) -> Any:
    try:
        return function(reply, *rest)
    except Exception as error:
        raise BeamRayError(
            f"the scorer {name!r} raised {type(error).__name__} ({error}) on the reply {reply[:80]!r}. "
            "It must accept any text."
        ) from error


def _is_worked(label: str) -> bool:
    """Some data sets give the whole solution as the label."""
    return next(statements(label), None) is not None


@memoized
def _number_label(label: str) -> str | None:
    if _is_worked(label) or len(NUMBER.findall(flatten_fractions(tidy(label)))) <= 1:
        return extract_number(label)
    return plain_number(canonical(label[:MAX_STATEMENT_LENGTH]))


@memoized
def _math_label(label: str) -> str | None:
    if _is_worked(label):
        return extract_math(label)
    return extract_math(rf"\boxed{{{label}}}") if len(label) < MAX_STATEMENT_LENGTH else None


def _exact_label(label: str) -> str | None:
    return extract_text(label) if _is_worked(label) else plain_text(label)


def _words(text: str) -> tuple[str, ...]:
    """Lower-case words and canonical numbers."""
    words = _WORD.findall(folded(without_thinking(text)))
    return tuple(plain_number(word) or word if "," in word or "." in word else word for word in words)


def _same_value(answer: str | None, label: str | None) -> float:
    if answer is None or label is None:
        return 0.0
    if answer == label:
        return 1.0
    if not all(re.fullmatch(r"-?\d+(?:\.\d+|/[1-9]\d*)?", text) for text in (answer, label)):
        return 0.0
    # 0.333333 is 1/3, and a label that passed through a float is still itself.
    return float(abs(Fraction(answer) - Fraction(label)) <= min(abs(Fraction(label)) / 10**5, Fraction(1, 10**6)))


@memoized
def _score_number(reply: str, label: str) -> float:
    return _same_value(extract_number(reply), _number_label(label))


@memoized
def _score_math(reply: str, label: str) -> float:
    answer, wanted = extract_math(reply), _math_label(label)
    if answer and wanted and "=" not in wanted:  # "a + b = 5" answers a question that asks for 5
        answer = answer.rpartition(" = ")[2]
    return _same_value(answer, wanted)


@memoized
def _score_choice(reply: str, label: str) -> float:
    answer = extract_choice(reply)
    return float(answer is not None and answer == extract_choice(label))


@memoized
def _score_exact(reply: str, label: str) -> float:
    wanted = _exact_label(label)
    return float(wanted is not None and wanted in (extract_text(reply), plain_text(without_thinking(reply))))


@memoized
def _score_contains(reply: str, label: str) -> float:
    wanted = _words(label)
    return float(bool(wanted) and f" {' '.join(wanted)} " in f" {' '.join(_words(reply))} ")


def _bag(text: str) -> Counter[str]:
    stated = next(statements(without_thinking(text)), None)
    words = _words(stated.text if stated else text)
    return Counter([word for word in words if word not in ("a", "an", "the")] or words)


@memoized
def _score_f1(reply: str, label: str) -> float:
    said, wanted = _bag(reply), _bag(label)
    return 2 * (wanted & said).total() / (said.total() + wanted.total() or 1)


_BUILT_IN = {
    scorer.name: scorer
    for scorer in [
        Scorer("number", _score_number, extract_number, _number_label, "one number, like 18, -2.5, 1,000 or 3/4"),
        Scorer("math", _score_math, extract_math, _math_label, r"a short answer, or a solution with one in \boxed{}"),
        Scorer(
            "choice",
            _score_choice,
            extract_choice,
            extract_choice,
            "the letter of an option, like B (not its index or text)",
        ),
        Scorer("exact", _score_exact, extract_text, _exact_label, "some text"),
        Scorer("contains", _score_contains, None, _words, "at least one word or number"),
        Scorer("f1", _score_f1, None, _bag, "at least one word or number"),
    ]
}
