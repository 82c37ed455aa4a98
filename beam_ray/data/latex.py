"""One spelling for a mathematical answer, whether it came as LaTeX, Unicode or plain text."""

from __future__ import annotations

import math
import re
from fractions import Fraction

from beam_ray.data import algebra
from beam_ray.data.algebra import Sum
from beam_ray.data.numerals import plain_number, tidy

_LONGEST = 200  # characters that are worth parsing; it also bounds the parser's depth

_SYMBOLS = str.maketrans(
    {"π": r"\pi ", "√": r"\sqrt ", "∞": r"\infty ", "²": "^2", "³": "^3", "÷": "/", "·": "*", "°": ""}
    | {"≤": r"\le ", "≥": r"\ge ", "\N{MULTIPLICATION SIGN}": "*", "\N{UNION}": r"\cup "}
)
_TEXT = r"\\(?:text(?:bf|rm|it)?|math(?:bf|rm)|mbox|operatorname)\s?\{([^{}]*)\}"
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\\\\(?=[a-z]{2}|[()\[\]])", r"\\"),  # escaped once too often
        (r"(?<=[\w)}])\*\*(?=[\d(-])", "^"),
        (r"\\(?:left|right|displaystyle|[bB]igg?|q?quad)(?![a-zA-Z])|(?<!\\)\\[()\[\];: ]|\*\*|[$€£`~%]", " "),
        (r"\^\s?\{?\\circ\}?|\\degree", ""),
        (r"\\[dtc](frac|binom)", r"\\\1"),
        (r"\\(?:cdot|times)(?![a-z])", "*"),
        (r"\\div(?![a-z])", "/"),
        (r"\\([lg]e)q", r"\\\1"),
        (r"\\?(?<![a-zA-Z])(sqrt|pi|infty|inf(?:inity)?)(?![a-zA-Z])", r"\\\1 "),
        (r"\\inf(?:inity)? ", r"\\infty "),
        (r"\s+", " "),
        (r" ?(?:,? ?\\text ?\{ ?(?:and|or) ?\}|,? (?:and|or) ) ?", ", "),
        (
            r"(?<=[\d}]) ?\\(?:text|mbox|mathrm) ?\{ ?(?![ie]\}|[mbt]r?illion)[a-zA-Z ./]{1,40}\}(?:\^\{?\d\}?)?[ .]*$",
            "",
        ),
        (_TEXT, r" \1 "),
        (r"\\frac ?(\d) ?(\d)", r"\\frac{\1}{\2}"),
        (r"\\frac ?(\d) ?\{", r"\\frac{\1}{"),
        (r"\s+", " "),
    ]
]
_UNIT = re.compile(
    r"(?<=[\d})]) (?![mbt]r?illion|thousand|sin|cos|tan|log|exp)"
    r"(?:[a-zA-Z]{3,}|[ckm]m|kg|ft|in)(?:[ /][a-zA-Z]+){0,3}(?:\^\d)?$"
)
_NAMED = re.compile(r"^(?:\\?[a-zA-Z]{1,10}(?:_\{?\w{1,5}\}?)?(?:\([\w, ]{1,10}\))?) ?(?:=|\\in\b) ?(?=[^=]+$)")
_TOKEN = re.compile(r"\d+\.?\d*|\.\d+|\\[a-zA-Z]+|[a-zA-Z]{3,}|\S")
_GREEK = {r"\pi", r"\infty", r"\theta", r"\alpha", r"\beta", r"\gamma", r"\lambda", r"\omega", r"\phi"}
_BRACKETS = {"(": ")", "{": "}"}


def canonical(text: str) -> str:
    """Equal values get equal text. What cannot be worked out is compared as written, less its layout."""
    text = tidy(text).translate(_SYMBOLS)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    text = text.strip().rstrip(". ")
    return _structure(text) if len(text) <= _LONGEST else text.replace(" ", "")


def _structure(text: str) -> str:
    text = _UNIT.sub("", _NAMED.sub("", text.strip()))
    if number := plain_number(text):
        return number
    if len(parts := _split(text, ",")) > 1:  # solutions, in any order
        return ", ".join(sorted(map(_structure, parts)))
    if len(parts := _split(text, r"\cup")) > 1:
        return " U ".join(sorted(map(_structure, parts)))
    if len(parts := _split(text, "=")) > 1:
        sides = [_structure(part) for part in parts]
        # "2 + 3 = 5" reports a value, while "x + y = 5" may be the answer itself.
        return sides[-1] if sides[-2] == sides[-1] else " = ".join(sides)
    if text.startswith(r"\{") and text.endswith(r"\}"):
        return _structure(text[2:-2]) or "{}"
    if text[:1] in ("(", "[") and text[-1] in ")]" and len(parts := _split(text[1:-1], ",")) > 1:
        return text[0] + ", ".join(map(_structure, parts)) + text[-1]
    if text.casefold() == "no":  # not n times o
        return "no"
    try:
        return algebra.show(_Parser(text).whole())
    except (ArithmeticError, ValueError, RecursionError):
        if re.fullmatch(r"[^\W\d_]+(?: [^\W\d_]+)*", text):
            return text.casefold()
        return re.sub(r"([\^_])\{(\w)\}", r"\1\2", text.replace(" ", ""))


def _split(text: str, separator: str) -> list[str]:
    """Split outside brackets."""
    parts, depth, start = [], 0, 0
    for found in re.finditer(r"[(\[{}\])]|" + re.escape(separator), text):
        if found[0] != separator:
            depth += 1 if found[0] in "([{" else -1
        elif depth == 0:
            parts.append(text[start : found.start()])
            start = found.end()
    return [*parts, text[start:]]


class _Parser:
    """Recursive descent over arithmetic. Raises ValueError for anything else."""

    def __init__(self, text: str) -> None:
        self.tokens = ["", *reversed(_TOKEN.findall(text))]

    def whole(self) -> Sum:
        return self._sum_until("")

    def _take(self, *wanted: str) -> str | None:
        return self.tokens.pop() if self.tokens[-1] in wanted else None

    def _sum_until(self, closer: str) -> Sum:
        total = self._product()
        while self.tokens[-1] in ("+", "-"):
            total = algebra.add(total, self._product())
        if self.tokens.pop() != closer:
            raise ValueError("unbalanced")
        return total

    def _product(self) -> Sum:
        value = self._factor()
        while self.tokens[-1] not in ("", "+", "-", ")", "}"):
            operator = self._take("*", "/")
            if not operator and self.tokens[-1][0].isdigit():
                raise ValueError("two numbers side by side")
            value = (algebra.divide if operator == "/" else algebra.multiply)(value, self._factor())
        return value

    def _factor(self) -> Sum:
        if sign := self._take("+", "-"):
            return self._factor() if sign == "+" else algebra.negate(self._factor())
        value = self._atom()
        if self._take("!"):
            value = algebra.number(math.factorial(_count(value)))
        return algebra.power(value, self._factor()) if self._take("^") else value

    def _atom(self) -> Sum:
        token = self.tokens.pop()
        if token in _BRACKETS:
            return self._sum_until(_BRACKETS[token])
        if token == r"\frac":
            return algebra.divide(self._atom(), self._atom())
        if token == r"\sqrt":
            return algebra.root(self._atom())
        if token == r"\binom":
            return algebra.number(math.comb(_count(self._atom()), _count(self._atom())))
        if token in _GREEK or (len(token) == 1 and token.isalpha()):
            return algebra.symbol(token.removeprefix("\\"))
        return algebra.number(Fraction(token))


def _count(value: Sum) -> int:
    count = algebra.rational(value)
    if count.denominator != 1 or not 0 <= count <= 1000:
        raise ArithmeticError("not a small count")
    return int(count)
