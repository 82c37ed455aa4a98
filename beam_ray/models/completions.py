"""What an OpenAI-compatible server's responses mean: a reply, or what to do about the lack of one."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from beam_ray.core.errors import BeamRayError, Billed, CallFailed, EndpointError, RateLimited, TryAgain
from beam_ray.core.messages import Messages, Reply
from beam_ray.core.usage import Usage
from beam_ray.models.thinking import without_thinking

_KNOWN = {
    "response": {"id", "object", "created", "model", "choices", "usage", "service_tier", "system_fingerprint"},
    "choice": {"index", "message", "finish_reason"},
    "message": {"role", "content", "tool_calls"},
}
_CUT_SHORT = "the reply reached max_tokens before any answer. Raise llm.max_tokens"
_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|maximum (model|context) length|(prompt|input) is too long|too many tokens"
    r"|string_above_max_length|request too large|max[_-]model[_-]len|kv cache holds at most"
)
# Ollama's queue is full, and llama.cpp's slots have used up the cache that they share. Fewer requests cure both.
_BUSY, _CROWDED = "maximum pending requests exceeded", "context size has been exceeded"
_CANNOT_RUN = re.compile(r"requires more system memory|must provide a chat template|does not support chat")
_BROKEN_OFF = ("error", "abort", "aborted", "insufficient_system_resource")  # as OpenRouter, vLLM and DeepSeek say it
_NO_QUOTA = re.compile(r"insufficient[_ ](quota|balance|credits)|billing_hard_limit|credit balance is too low")
_NO_MODEL = re.compile(r"model_not_found|(unknown|invalid) model|model\b.{0,120}(not (found|exist)|pinned)|pinned to")
_BAD_KEY = re.compile(r"api[ _]key")
_BAD_SETTING = re.compile(
    r"unsupported[_ ](parameter|value)|unknown[_ ]parameter|unrecognized request|unexpected field"
    r"|json schema conversion failed"
)
_UNSUPPORTED = re.compile(r"unsupported|not support|only the default|deprecated|not (allowed|permitted)|unknown param")


def read_completion(body: Any, messages: Messages, hide: Callable[[str], str]) -> Reply:
    billed = _usage(body)
    try:
        choice = body["choices"][0]
        message, finish = choice["message"], choice.get("finish_reason")
        content = message.get("content") or ""
        if not isinstance(content, str):  # a list of parts, of which thinking is one kind
            content = "".join(part["text"] for part in content if part.get("type") == "text")
    except (KeyError, IndexError, TypeError, AttributeError):
        raise TryAgain(f"the response is not a chat completion: {hide(str(body))[:200]}", billed) from None
    if message.get("refusal") or finish == "content_filter":
        raise CallFailed(f"the model refused: {message.get('refusal') or 'content filter'}", billed)
    if finish in _BROKEN_OFF:
        raise TryAgain(f"the server broke the reply off ({finish})", billed)
    cut, tool_calls = finish == "length", message.get("tool_calls") or ()
    text = without_thinking(content) if tool_calls else answer_in(content, cut, billed)
    extra = _unknown(response=body, choice=choice, message=message)
    if billed:
        return Reply.of(text, billed, cut, tool_calls=tool_calls, extra=extra)
    guess = Reply.unmetered(messages, f"{content}{tool_calls or ''}")
    return guess._replace(text=text, cut=cut, tool_calls=tool_calls, extra=extra)


def answer_in(content: str, cut: bool, billed: Billed) -> str:
    """What a model wrote, less its thinking. To have written nothing else is a failure."""
    if (text := without_thinking(content)).strip():
        return text
    if cut:
        raise CallFailed(_CUT_SHORT, billed)
    raise TryAgain("the reply was empty", billed)


def _unknown(**levels: dict[str, Any]) -> dict[str, Any] | None:
    found: dict[str, Any] = {}
    for level, fields in levels.items():
        for name in fields.keys() - _KNOWN[level]:
            if fields[name] not in (None, []):
                found.setdefault(level, {})[name] = fields[name]
    return found or None


def _usage(body: Any) -> Usage | None:
    try:
        usage = body["usage"]
        read, written = int(usage["prompt_tokens"]), int(usage["completion_tokens"])
        unlisted = max(0, int(usage.get("total_tokens") or 0) - read - written)  # Gemini's and xAI's thinking
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    written += unlisted
    if min(read, written) < 0 or not read + written:
        return None
    parts = dict(usage)
    for name in "prompt_tokens_details", "completion_tokens_details":
        parts |= details if isinstance(details := usage.get(name), dict) else {}
    cached = _count(parts, "cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens")
    writes = _count(parts, "cache_write_tokens", "cache_creation_input_tokens")
    if cached + writes > read:  # this server counts them beside the prompt, as Anthropic's own API does
        read += cached + writes
    reasoning = min(written, _count(parts, "reasoning_tokens") or unlisted)
    return Usage(read, written, cached, writes, reasoning, str(body.get("service_tier") or ""))


def _count(fields: dict[str, Any], *names: str) -> int:
    return next((count for name in names if isinstance(count := fields.get(name), int) and count > 0), 0)


class Refusal(NamedTuple):
    """An HTTP error response."""

    status: int
    message: str
    codes: str
    retry_after: float | None

    @classmethod
    def of(cls, status: int, body: Any, headers: Mapping[str, str], hide: Callable[[str], str]) -> Refusal:
        fields = body if isinstance(body, dict) else {}
        message = str(fields.get("message") or fields.get("detail") or body or "")
        message = "an HTML page" if message.lstrip().startswith("<") else " ".join(hide(message).split())[:500]
        codes = " ".join(str(fields.get(name) or "") for name in ("code", "type", "param"))
        return cls(status, message, codes, _retry_after(headers))

    @property
    def _words(self) -> str:
        return f"{self.codes} {self.message}".lower()

    def adapt(self, body: dict[str, Any]) -> dict[str, Any] | None:
        """The request without a setting that this model rejects, or None if that was not the trouble."""
        if self.status not in (400, 422) or _TOO_LONG.search(self._words):
            return None
        unsupported = _UNSUPPORTED.search(self._words)
        if "max_tokens" in body and "max_tokens" in self._words and unsupported:
            return {"max_completion_tokens" if name == "max_tokens" else name: value for name, value in body.items()}
        if "temperature" in body and "temperature" in self._words and unsupported:
            return {name: value for name, value in body.items() if name != "temperature"}
        return None

    def as_error(self, where: str, key_variable: str | None) -> BeamRayError:
        status, words, said = self.status, self._words, f"HTTP {self.status}: {self.message}"
        if status == 402 or _NO_QUOTA.search(words):
            return EndpointError(f"{where}: the account's quota or credit is used up ({said}).")
        if _CANNOT_RUN.search(words):
            return EndpointError(f"{where}: the server cannot run this model ({said}).")
        if _BUSY in words or (status == 429 and "request too large" not in words):  # no wait cures that one
            return RateLimited(said, self.retry_after)
        if _CROWDED in words:
            return TryAgain(f"{said} Lower llm.max_concurrency, or raise the server's --ctx-size", billed=None)
        if "model output limit was reached" in words:  # OpenAI, when thinking takes all of max_tokens
            return CallFailed(_CUT_SHORT, billed=None)
        if status == 413 or _TOO_LONG.search(words):
            return CallFailed(f"the prompt is too long for the model ({said})")
        if status >= 500 or status in (408, 409):
            # A gateway that gave up waiting may have left the model running.
            return TryAgain(said, None if status in (504, 524) else (0, 0), self.retry_after)
        if status == 403 and re.search("moderation|flagged|guardrail|content.policy", words):
            return CallFailed(f"the prompt was refused ({said})")
        if status in (401, 403) or _BAD_KEY.search(words):
            cure = f"Check {key_variable}" if key_variable else "Name the variable that holds a key in llm.api_key_env"
            return EndpointError(f"{where}: the key was refused ({said}). {cure}.")
        if status in (404, 405) or status < 400 or _NO_MODEL.search(words):
            return EndpointError(f"{where}: no such model or path ({said}). Check llm.model_name and llm.base_url.")
        if _BAD_SETTING.search(words) or "max_tokens" in words or "response_format" in words:
            return EndpointError(f"{where}: a setting was refused ({said}). Check the llm section.")
        return CallFailed(f"the request was refused ({said})")


def _retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None
