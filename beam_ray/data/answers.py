"""Rule-based answer extraction, to a canonical form in which equal answers are equal strings. None if there is none."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from beam_ray.data.latex import canonical
from beam_ray.data.numerals import NUMBER, flatten_fractions, plain_number, spelt_number, tidy, value_of, written
from beam_ray.data.statements import MAX_STATEMENT_LENGTH, Statement, conclusion, is_json, sentences, statements
from beam_ray.models.thinking import without_thinking

T = TypeVar("T")

CACHE_SIZE = 16_384
_SHORT = 200  # a reply up to this long may be a bare answer

_DECLINES = re.compile(
    r"^[\s._?*-]*+(?:n/a\W*)?$|\b(?:cannot|can't) be determined"
    r"|^\W*+(?:sorry,|i (?:do not|don't) know|i (?:cannot|can't)|i(?: am|'m) (?:sorry|unable|not sure))(?!\w)",
    re.I,
)
_CONCLUDES = re.compile(r"\W*(?:so|therefore|thus|hence|in total|in conclusion|altogether|overall|finally)\b", re.I)
_WORD = re.compile(r"(?<![\\a-zA-Z{])(?!sqrt|sin|cos|tan|log|inf|and)[a-zA-Z]{3,}")
_BOLD = re.compile(r"\*\*([^*\n]{0,200}[^*\n:])\*\*(?!:)")  # but not a heading like **Step 2:**
_FORMULA = re.compile(r"\$\$?([^$]{1,300})\$|\\[(\[](.{1,300}?)\\[)\]]")
_SYMBOLIC = re.compile(r"[\^√π]|sqrt|\\pi|\\frac|\d ?[+*\N{MULTIPLICATION SIGN}] ?\(?\d|\d - \d|\\times|\\cdot")
_UNIT_POWER = re.compile(r"\^\{?\\circ|(?<=[a-z}])\^\{?[23]")
_ASIDE = re.compile(r"(?<=[\w%]) \([^()]*\)")
_CIRCUMSTANCE = re.compile(r"\b(?:in|after|for|over|per|every|each|the|all|from|on|at|his|her|their|to \w+) $", re.I)
_CODE = re.compile(r"\b(?!\d++[eE]\d++\b)\d++[a-zA-Z]++\d\w*+")  # an id such as 12e4ab9c
_NO_ONE_NUMBER = re.compile(r"\d or \W?\d|\d,(?:\d\d?|\d{4})(?!,?\d)|\d\.\d+[.,]\d")  # 3 or 4, 3,5 and 1.234,5

# A capital followed by an ordinary word is prose: "A triangle", "I think".
_LETTER = re.compile(
    r"""[\s*_$"'`:]*+ (?:\\\(\ ?)? (?:\\[a-z]{1,10}\{)? (?i:(?:option|choice|letter)\ )? [*_]{0,2}
    (?: [(\[]\ ?[*_]{0,2} ([A-Za-z]) [*_]{0,2}\ ?[)\]]
      | \( ([A-Z]) (?=\.\ |\.?$)
      | ([A-Za-z]) (?=[\s*_$"'`.)\]}\\]*+$)
      | ([A-Z]) (?= [):*$"`}\n] | [.,](?![A-Za-z]\.) | \ [-(\N{EN DASH}\N{EM DASH}] | \ (?:because|since|as|is)\b )
    )""",
    re.VERBOSE,
)
_ANOTHER = re.compile(r"[\s*]*+(?:,|/|or|and|, or|, and)[\s*]*+(?:\([A-Z]\)|[A-HJ-Z]\b|I\W*$)")
_MENTION = re.compile(r"(?<![\w)])\(([A-Z])\)|\b(?:[Oo]ption|[Cc]hoice) \**([A-Z])\b|\*\*([A-Z])(?:\*\*|[.):] )")
_PICKS = re.compile(r"\b(?:correct|best|right|answer|choose|pick|select|go with|closest|match(?:es)?)\b", re.I)
_REJECTS = re.compile(r"\b(?:not|incorrect|wrong|none|eliminate|rule out)\b|n't\b", re.I)
_OPTION_LINE = re.compile(r"^[ *-]{0,6}\(?[A-Z][).:]", re.MULTILINE)


def memoized(function: Callable[..., T]) -> Callable[..., T]:
    """A search scores the same replies again and again. Only their 64-bit hashes are kept, so results must be short."""
    results: dict[int, T] = {}

    @wraps(function)
    def lookup(*texts: str) -> T:
        try:
            return results[key := hash(texts)]
        except KeyError:
            if len(results) >= CACHE_SIZE:
                results.clear()
        results[key] = result = function(*texts)
        return result

    return lookup


@memoized
def extract_number(reply: str) -> str | None:
    return _extract(reply, _number, _unmarked_number)


@memoized
def extract_math(reply: str) -> str | None:
    return _extract(reply, _math, _unmarked_math)


@memoized
def extract_choice(reply: str) -> str | None:
    return _extract(reply, _choice, _unmarked_choice)


@memoized
def extract_text(reply: str) -> str | None:
    return _extract(reply, lambda stated: plain_text(stated.text), _unmarked_text)


def folded(text: str) -> str:
    """Text in one letter case and one Unicode form."""
    text = re.sub(r"([^\w\0-\x7f]{32})[^\w\0-\x7f]+", r"\1", tidy(text))  # normalising a pile of accents is quadratic
    return unicodedata.normalize("NFKC", text).casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")


def plain_text(text: str) -> str | None:
    """Text without its letter case, spacing, emphasis, quotes and full stop."""
    words = " ".join(folded(re.sub(r"\\text(?:bf)?\{([^{}]*)\}", r"\1", text)).replace("**", "").split())
    words = words.lstrip("*_`\"'“ ").rstrip("*_`\"'”.!。 ") or words
    if re.fullmatch(r"\(\w\)", words):
        return words[1]
    return words if re.match(r"0\d", words) else plain_number(words) or words or None  # 007 is a code, not 7


def _extract(reply: str, read: Callable[[Statement], str | None], unmarked: Callable[[str], str | None]) -> str | None:
    """Read the last statement that holds an answer, or else what the reply concludes without marking it."""
    reply = without_thinking(reply).strip()
    for stated in statements(reply):
        if stated.text and ((answer := read(stated)) or stated.delimited):  # a box withdraws what came before it
            return answer
    return None if not reply or is_json(reply) else unmarked(reply)


def _unmarked_text(reply: str) -> str | None:
    return None if len(reply) > _SHORT or (len(reply) > 3 and _DECLINES.match(reply)) else plain_text(reply)


def _number(stated: Statement) -> str | None:
    text = tidy(stated.text)
    if number := plain_number(text) or spelt_number(text):
        return number
    text = next((bold for bold in reversed(_BOLD.findall(text)) if re.search(r"\d", bold)), text)
    text = _ASIDE.sub("", text).rpartition("=")[2]
    flat = flatten_fractions(text)
    if _SYMBOLIC.search(_UNIT_POWER.sub("", flat)) and not _is_prose(text):
        return plain_number(canonical(text))
    found = list(NUMBER.finditer(flat))
    if not found or _NO_ONE_NUMBER.search(flat):
        return None
    # "18 dollars for 2 days" opens with its answer. In "she earns $18 in 2 days", the last number is a circumstance.
    main = [match for match in found if not _CIRCUMSTANCE.search(flat[max(0, match.start() - 16) : match.start()])]
    return written(value_of((main or found)[-1] if _WORD.search(flat, 0, found[0].start()) else found[0]))


def _unmarked_number(reply: str) -> str | None:
    if len(reply) <= _SHORT and (number := plain_number(reply) or spelt_number(reply)):
        return number
    if last := _CODE.sub("", conclusion(reply) or ""):
        said = _numbers_in(last)
        _, equals, result = reply[-MAX_STATEMENT_LENGTH:].rpartition("=")
        if equals and (computed := _numbers_in(result)[:1]) and computed[0] in said and "=" not in last:
            return computed[0]  # the closing sentence repeats the last result among other numbers
        if len(said) == 1 or "=" in last or _BOLD.search(last) or _CONCLUDES.match(last):
            return _number(Statement(last, delimited=False))
    return plain_number(reply[:_SHORT].partition("\n\n")[0].strip("*. "))  # the answer alone, then the reasons


def _numbers_in(text: str) -> list[str]:
    return [written(value_of(match)) for match in NUMBER.finditer(flatten_fractions(tidy(text)))]


def _is_prose(text: str) -> bool:
    return len(_WORD.findall(re.sub(r"\\(?:text|mbox|begin|end)\w{0,2} ?\{[^{}]*\}", "", text))) > 1


def _math(stated: Statement) -> str | None:
    text = stated.text
    if _DECLINES.search(text):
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
        return None if _is_symbolic(text) else _number(stated)
    return answer if len(text.split()) <= 3 else None


def _unmarked_math(reply: str) -> str | None:
    if len(reply) <= _SHORT and not re.search(r"\n|\\boxed|[a-zA-Z]{2} [a-z]{2}", reply) and not _is_prose(reply):
        return _math(Statement(reply, delimited=True))
    last = conclusion(reply)
    if last and _CONCLUDES.match(last) and (formulas := _FORMULA.findall(last)):
        return canonical("".join(formulas[-1]).rpartition("=")[2]) or None
    return None if last and _is_symbolic(last) else _unmarked_number(reply)


def _is_symbolic(text: str) -> bool:
    return _SYMBOLIC.search(flatten_fractions(text.rpartition("=")[2])) is not None


def _choice(stated: Statement) -> str | None:
    return _leading_letter(stated.text) or _only_mention(stated.text)


def _unmarked_choice(reply: str) -> str | None:
    for sentence in reversed(sentences(reply[-MAX_STATEMENT_LENGTH:])[-2:]):
        if (_PICKS.search(sentence) or _CONCLUDES.match(sentence)) and (letter := _only_mention(sentence)):
            return letter
    if len(_OPTION_LINE.findall(reply)) > 1:  # it goes through the options, so a letter alone picks nothing
        return None
    for line in (reply.rpartition("\n")[2][:MAX_STATEMENT_LENGTH], reply[:MAX_STATEMENT_LENGTH]):
        # "A:" at the start of a line is short for "Answer:".
        if not line.startswith("A:") and not _REJECTS.search(line[:24]) and (letter := _leading_letter(line)):
            return letter
    return None


def _leading_letter(text: str) -> str | None:
    found = _LETTER.match(text)
    return "".join(found.groups("")).upper() if found and not _ANOTHER.match(text, found.end()) else None


def _only_mention(text: str) -> str | None:
    letters = {"".join(groups) for groups in _MENTION.findall(text)}
    return letters.pop() if len(letters) == 1 and not _REJECTS.search(text) else None
