"""From tokens to an answer. Thinking has to go before the special tokens do, since those may be all that marks it."""

import re
from typing import Any

_MARK = re.compile(r"[^\w/].*(think|thought|reasoning)", re.IGNORECASE)  # <think>, [/THINK], <|END_THINKING|>
_CLOSING = re.compile("/|end", re.IGNORECASE)
_CHANNELS = {"<|channel|>": "<|channel|>final<|message|>", "<|channel>": "<channel|>"}  # gpt-oss, Gemma 4


class Decoder:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder.values()
        marks = [token.content for token in added if _MARK.match(token.content) or token.content in _CHANNELS]
        self._openings = tuple(mark for mark in marks if not _CLOSING.search(mark))
        self._closings = [_CHANNELS.get(mark, mark) for mark in marks if mark in _CHANNELS or _CLOSING.search(mark)]
        self._special = re.compile("|".join(re.escape(token.content) for token in added if token.special))

    def answer(self, prompt: list[int], written: list[int]) -> str:
        text: str = self._tokenizer.decode(written)
        if closing := next((closing for closing in self._closings if closing in text), None):
            text = text.rpartition(closing)[2].lstrip()
        elif self._tokenizer.decode(prompt[-4:]).rstrip().endswith(self._openings):  # the chat template opened it
            return ""
        for opening in self._openings:
            text = text.partition(opening)[0]
        return self._special.sub("", text)
