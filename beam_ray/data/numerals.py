"""Number normalisation: from the ways that people write one to a canonical form, through exact fractions."""

from __future__ import annotations

import re
from decimal import Context, Decimal
from fractions import Fraction

_SIGNS = str.maketrans(
    {"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{FRACTION SLASH}": "/"}
    | dict.fromkeys("\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}", " ")
    | {"½": " 1/2", "⅓": " 1/3", "⅔": " 2/3", "¼": " 1/4", "¾": " 3/4"}
)
_LATEX_FRACTION = re.compile(r"(-?)(\d{0,30}) ?\\[dtc]?frac *\{ *(-?\d{1,30}) *\} *\{ *(\d{1,30}) *\}")
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_WORDS = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"),
    *("thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen", "twenty"),
)

# Digits are bounded, so that no reply can ask for a huge integer.
NUMBER = re.compile(
    r"""
    (?<![0-9A-Za-z_.^])
    (?P<minus>(?<![)\-])-)? (?:[$€£¥₹]\ ?(?P<inner_minus>-)?)?
    (?:
        (?:(?P<whole>\d{1,30})\ +(?=\d))? (?P<top>\d{1,30})\ ?/\ ?(?P<bottom>(?!0+\b)\d{1,30}) (?!\.?\d)
      | (?P<digits>
            (?: [1-9]\d{0,2}(?:[,\ ]\d{3}){1,30} | [1-9]\d?(?:,\d\d){1,9},\d{3} | \d{1,200} )
            (?!\d) (?:\.\d{1,200}+)?+
          | \.\d{1,200}+
        ) (?!\d)
        (?:[eE](?P<exponent>[-+]?\d{1,2})(?!\d))?
    )
    (?:\ (?P<scale>thousand|million|billion|trillion)\b)?
    """,
    re.VERBOSE,
)


def tidy(text: str) -> str:
    """Take typography and LaTeX dressing off the numbers in a text."""
    if not text.isascii():
        text = text.translate(_SIGNS)
    text = text.replace("{,}", ",")
    if "\\" in text:
        text = text.replace("\\!", "").replace("\\,", " ").replace("\\$", "$").replace("\\%", "%")
    return text


def flatten_fractions(text: str) -> str:
    r"""`2\frac{1}{2}` becomes `2 1/2`, which NUMBER reads."""
    return _LATEX_FRACTION.sub(lambda m: f" {m[1]}{m[2] and m[2] + ' '}{m[3]}/{m[4]}", text) if "frac" in text else text


def value_of(match: re.Match[str]) -> Fraction:
    """The value of a match of NUMBER."""
    if match["top"]:
        value = int(match["whole"] or 0) + Fraction(int(match["top"]), int(match["bottom"]) or 1)
    else:
        value = Fraction(re.sub("[, ]", "", match["digits"])) * Fraction(10) ** int(match["exponent"] or 0)
    return value * _SCALES.get(match["scale"], 1) * (-1 if match["minus"] or match["inner_minus"] else 1)


def written(value: Fraction) -> str:
    """A decimal where a short one is exact, else a fraction in lowest terms."""
    if value.denominator == 1 or 10**30 % value.denominator:
        return str(value)
    exact = Context(prec=len(str(value.numerator)) + 30)
    return f"{exact.divide(Decimal(value.numerator), Decimal(value.denominator)):f}"


def plain_number(text: str) -> str | None:
    """The canonical form of a text that is one number and nothing else."""
    match = NUMBER.fullmatch(flatten_fractions(tidy(text)).strip().removeprefix("+"))
    return written(value_of(match)) if match else None


def spelt_number(text: str) -> str | None:
    word = text.strip(" .*").lower()
    return str(_WORDS.index(word)) if word in _WORDS else None
