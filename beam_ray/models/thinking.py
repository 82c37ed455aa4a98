"""A reasoning model's thinking, which is billed but is no part of its reply."""

import re

# Some chat templates open the tag themselves, and a cut reply never closes it. In mid-sentence it is text.
_THINKING = re.compile(
    r"""\A(?: \s*+<think(?:ing)?>.*?(?:</think(?:ing)?>|\Z)
          | .*?(?:^</think>|</think>[ \t]*+$)
    )\s*""",
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)


def without_thinking(text: str) -> str:
    return _THINKING.sub("", text) if "<think" in text or "</think>" in text else text
