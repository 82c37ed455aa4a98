"""The answer that a reply states, written so that equal answers are equal strings. None when it states none."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable

from beam_ray.data.latex import canonical
from beam_ray.data.numerals import NUMBER, flatten_fractions, plain_number, spelt_number, tidy, value_of, written
from beam_ray.data.statements import LONGEST, Statement, is_json, sentences, statements, without_thinking

_SHORT = 200  # a reply up to this long may be a bare answer

_DECLINES = re.compile(
    r"\W*(?:$|n/a\W*$|(?:sorry|i (?:do not|don't) know|i (?:cannot|can't)|i(?: am|'m) (?:sorry|unable|not sure))\b)",
    re.I,
)
_CONCLUDES = re.compile(r"\W*(?:so|therefore|thus|hence|in total|in conclusion|altogether|overall|finally)\b", re.I)
_WORKS = re.compile(
    r"\b(?:step \d|let's|let (?:us|me)|need to|not sure|cannot|can't)\b|^\W*(?:first|next|now|then|if)\b", re.I
)
_WORD = re.compile(r"(?<![\\a-zA-Z{])(?!sqrt|sin|cos|tan|log|inf|and)[a-zA-Z]{3,}")
_BOLD = re.compile(r"\*\*([^*\n]{1,200})\*\*")
_FORMULA = re.compile(r"\$\$?([^$]{1,300})\$|\\[(\[](.{1,300}?)\\[)\]]")
_SYMBOLIC = re.compile(r"[\^√π]|sqrt|\\pi|\\frac|\d!\B(?=.)|\d ?[+*\N{MULTIPLICATION SIGN}] ?\d|\d - \d|\\times|\\cdot")

_LETTER = re.compile(
    r"""[\s*_$"'`:]*+ (?:\\\(\ ?)? (?:\\[a-z]{1,10}\{)? (?i:(?:option|choice|letter)\ )? [*_]{0,2}
    (?: [(\[]\ ?[*_]{0,2}(?P<closed>[A-Za-z])[*_]{0,2}\ ?[)\]]
      | (?P<alone>[A-Za-z]) (?=[\s*_$"'`.)\]}\\]*+$)
      | (?P<marked>[A-Z]) (?=[):*_$"`}\n]|[.,](?![A-Za-z]\.)|\ [-(\N{EN DASH}\N{EM DASH}]|\ (?:because|since|as|is|or|and)\b)
    )""",
    re.VERBOSE,
)
_ANOTHER = re.compile(r"[\s*]*+(?:,|/|or|and|, or|, and)[\s*]*+(?:\([A-Z]\)|[A-HJ-Z]\b|[I]\W*$)")
_MENTION = re.compile(r"(?<![\w)])\(([A-Z])\)|\b(?:[Oo]ption|[Cc]hoice) \**([A-Z])\b|\*\*([A-Z])(?:\*\*|[.):] )")
_PICKS = re.compile(
    r"\b(?:correct|best|right|answer|choose|pick|select|go with|closest|match(?:es)?|corresponds)\b", re.I
)
_REJECTS = re.compile(r"\b(?:not|incorrect|wrong|none|eliminate|rule out)\b|n't\b", re.I)
_OPTION_LINE = re.compile(r"^[ *-]{0,6}\(?[A-Z][).:]", re.MULTILINE)


def extract_number(reply: str) -> str | None:
    return _extract(reply, _number, _concluded_number)


def extract_math(reply: str) -> str | None:
    return _extract(reply, _math, _concluded_math)


def extract_choice(reply: str) -> str | None:
    return _extract(reply, _choice, _concluded_choice)


def extract_text(reply: str) -> str | None:
    return _extract(reply, lambda stated: plain_text(stated.text), _bare_text)


def plain_text(text: str) -> str | None:
    """Text without its letter case, spacing, emphasis, quotes and full stop."""
    text = re.sub(r"\\text(?:bf)?\{([^{}]*)\}", r"\1", text)
    words = " ".join(unicodedata.normalize("NFKC", tidy(text)).casefold().replace("**", "").split())
    words = words.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").lstrip("*_`\"'“ ").rstrip("*_`\"'”.!。 ") or words
    if re.fullmatch(r"\(\w\)", words):
        return words[1]
    return words if re.match(r"0\d", words) else plain_number(words) or words or None  # 007 is a code, not 7


def _extract(reply: str, read: Callable[[Statement], str | None], unmarked: Callable[[str], str | None]) -> str | None:
    reply = without_thinking(reply)
    for stated in statements(reply):
        if stated.text and (answer := read(stated)):
            return answer
        if stated.delimited and stated.text:  # its last word was no answer of this kind; earlier ones were withdrawn
            return None
    return None if not reply or is_json(reply) else unmarked(reply)


def _bare_text(reply: str) -> str | None:
    return plain_text(reply) if len(reply) <= _SHORT and not (_DECLINES.match(reply) and len(reply) > 3) else None


def _number(stated: Statement) -> str | None:
    text = tidy(stated.text)
    if number := plain_number(text) or spelt_number(text):
        return number
    text = next((bold for bold in reversed(_BOLD.findall(text)) if re.search(r"\d", bold)), text)
    text = (
        re.sub(r"(?<=.) \([^()]*\)", "", text, count=1)
        if NUMBER.match(text) and "=" not in text.rpartition(")")[2]
        else text
    )
    text = text.rpartition("=")[2]
    if _SYMBOLIC.search(flatten_fractions(re.sub(r"\^\{?\\circ|(?<=[a-z}])\^\{?[23]", "", text))) and not _is_prose(
        text
    ):
        return plain_number(canonical(text))
    text = flatten_fractions(text)
    found = list(NUMBER.finditer(text))
    if not found or re.match(r",\d| or \W?\d|\.\d", text[found[0].end() :]):  # 3,5 and "3 or 4" are no one number
        return None
    leads = len(_WORD.findall(text[: found[0].start()])) <= 1 and not re.match(r"(?i)\W*(?:after|in|for|at|on)\b", text)
    return written(value_of(found[0] if leads else _main_number(found)))


def _main_number(found: list[re.Match[str]]) -> re.Match[str]:
    """In "she earns $18 in 2 days", the number that is not a circumstance."""
    aside = re.compile(r"(?i)\b(?:in|after|for|over|per|every|each|the|all|within|from|on|at) $")
    return next(
        (m for m in reversed(found) if not aside.search(m.string[max(0, m.start() - 8) : m.start()])), found[-1]
    )


def _conclusion(reply: str) -> str | None:
    """The closing sentence of a reply that marks no answer, unless it is still at work or was cut off."""
    closing = [s for s in sentences(reply[-LONGEST:]) if re.search(r"\w", s)][-3:]
    if closing and re.match(r"(?i)\W*(?:i hope|hope th|let me know|feel free)", closing[-1]):
        closing.pop()
    if not closing or _WORKS.search(last := closing[-1]) or last.endswith(("?", ":", ",", "=", "+", "-")):
        return None
    finished = re.search(r"(?:[.!]|\*\*|[\d%$)\]}])\W{0,3}$", last) or re.search(r"\d \w+$", last)
    return last if finished or (len(closing) == 1 and len(last.split()) <= 4) else None


def _concluded_number(reply: str) -> str | None:
    if len(reply) <= _SHORT and (number := plain_number(reply) or spelt_number(reply)):
        return number
    if last := _conclusion(reply):
        numbers = len(NUMBER.findall(flatten_fractions(tidy(last))))
        if numbers == 1 or "=" in last or "**" in last or _CONCLUDES.match(last):
            return _number(Statement(last, delimited=False))
    first = reply[:_SHORT].partition("\n\n")[0]  # the answer alone, then the reasons
    return plain_number(first.strip("*. "))


def _is_prose(text: str) -> bool:
    return len(_WORD.findall(re.sub(r"\\(?:text|mbox|begin|end)\w{0,2} ?\{[^{}]*\}", "", text))) > 1


def _math(stated: Statement) -> str | None:
    text = stated.text
    if _DECLINES.match(text):
        return None
    if not stated.delimited:
        text = re.split(r",? (?:because|since|which|as|so|when|where) ", text, maxsplit=1)[0]
    text = re.sub(r"^(?:approximately|about|exactly|therefore|indeed|equal to|\\approx|≈),? ", "", text)
    if number := spelt_number(text):
        return number
    answer = canonical(re.split(r"\\approx|≈", text)[0] or text)
    if not _is_prose(text) or plain_number(answer):
        return answer or None
    if formulas := _FORMULA.findall(text):
        return canonical("".join(formulas[-1])) or None
    if re.search(r"\d", text):
        return _number(stated) if not _SYMBOLIC.search(text) else answer
    return answer if len(text.split()) <= 3 else None


def _concluded_math(reply: str) -> str | None:
    if len(reply) <= _SHORT and "\n" not in reply and not _is_prose(reply):
        return _math(Statement(reply, delimited=True))
    last = _conclusion(reply)
    if last and _CONCLUDES.match(last) and (formulas := _FORMULA.findall(last)):
        return canonical("".join(formulas[-1]).rpartition("=")[2]) or None
    return None if last and _SYMBOLIC.search(flatten_fractions(last.rpartition("=")[2])) else _concluded_number(reply)


def _leading_letter(text: str) -> str | None:
    found = _LETTER.match(text)
    if not found or _ANOTHER.match(text, found.end()):
        return None
    return (found["closed"] or found["alone"] or found["marked"]).upper()


def _only_mention(text: str) -> str | None:
    letters = {"".join(groups) for groups in _MENTION.findall(text)}
    return letters.pop() if len(letters) == 1 and not _REJECTS.search(text) else None


def _choice(stated: Statement) -> str | None:
    return _leading_letter(stated.text) or _only_mention(stated.text)


def _concluded_choice(reply: str) -> str | None:
    if len(_OPTION_LINE.findall(reply)) > 1:  # it goes through the options, so a letter alone picks nothing
        opening = closing = None
    else:
        opening = None if _REJECTS.search(reply[:20]) else _leading_letter(reply[:LONGEST])
        closing = _leading_letter(reply.rpartition("\n")[2][:LONGEST])
    for sentence in reversed(sentences(reply[-LONGEST:])[-2:]):
        if (_PICKS.search(sentence) or _CONCLUDES.match(sentence)) and (letter := _only_mention(sentence)):
            return letter
    return closing or opening
