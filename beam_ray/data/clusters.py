"""Near-duplicate detection: rows that differ only in tokens such as a ticket number, and have the same label.

Rows are grouped by their text less its rarest words. In "Case 7: ..." the number may be the very thing that is asked
about, so a grouping counts only where the labels show that those words do not matter.
"""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

_UNSPACED = r"\u3040-\u30ff\u4e00-\u9fff"  # in Chinese and Japanese, each character counts as a word
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+(?:[-.:/@][^\W{_UNSPACED}]+)*")
_DIGIT = re.compile(r"\d")
RARITIES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)  # a word is rare if so few rows have it
MAX_RARE_SHARE = 1 / 3  # of a row's words
MIN_KAPPA, COINCIDENCE = 0.8, 1e-3


def representatives(texts: Sequence[str], labels: Sequence[str], again: Sequence[str] | None = None) -> list[int]:
    """The first row of each cluster. Where the labels are a model's answers, `again` has its second answers."""
    words, rows = [_words(text) for text in texts], range(len(texts))
    frequency, shares = Counter(word for row in words for word in row), Counter(labels)
    chance = sum((count / len(labels)) ** 2 for count in shares.values())
    steadiness = sum(map(str.__eq__, labels, again or labels)) / max(1, len(labels))
    noise = 2 * math.sqrt(steadiness * (1 - steadiness) / max(1, len(labels)))
    # Cohen's kappa between rows of one group must be nearly that of a row with itself.
    enough = chance + MIN_KAPPA * (steadiness - chance) - noise - 1e-9
    repeats: set[int] = set()
    for rarity in RARITIES:
        groups = defaultdict(list)
        for row in rows:
            common = frozenset([word for word in words[row] if frequency[word] > rarity])
            if common and len(common) >= (1 - MAX_RARE_SHARE) * len(words[row]):
                groups[common].append(row)
        agree = [labels[a] == labels[b] for group in groups.values() for a, b in pairwise(group)]
        never_matters = any(agree) and sum(agree) >= enough * len(agree)
        for first, *rest in groups.values():
            if never_matters and again:
                repeats.update(rest)
            elif never_matters:
                firsts = {labels[row]: row for row in reversed([first, *rest])}
                repeats.update(row for row in rest if firsts[labels[row]] != row)
            elif all(labels[row] == labels[first] for row in rest):
                repeats.update(rest if (shares[labels[first]] / len(labels)) ** len(rest) < COINCIDENCE else ())
    return [row for row in rows if row not in repeats]


def _words(text: str) -> frozenset[int]:
    """A number goes with the word before it, so that ticket 17 is not the 17 of a sum."""
    words = _WORD.findall(text.casefold())
    before = ["", *("0" if _DIGIT.search(word) else word for word in words)]
    return frozenset([hash((before[n], word) if before[n + 1] == "0" else word) for n, word in enumerate(words)])
