"""The bodies of requests and responses."""

from __future__ import annotations

import json
import time
import uuid
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from beam_ray.core.trace import Trace
from beam_ray.programs.team.team import Team
from beam_ray.serve.errors import ApiError

# Options that a team cannot honour, each with the values that ask for nothing. Clients send those as their defaults.
_IDLE_VALUES: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "tools": ([],),
    "functions": ([],),
    "tool_choice": ("none", "auto"),
    "function_call": ("none", "auto"),
    "parallel_tool_calls": (True, False),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "logit_bias": ({},),
    "store": (False,),
    "service_tier": ("auto", "default"),
}
_LABELS = ("user", "metadata", "safety_identifier", "prompt_cache_key")  # these have no bearing on a reply


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @classmethod
    def read(cls, document: dict[str, Any]) -> Self:
        try:
            return cls.model_validate({name: value for name, value in document.items() if value is not None})
        except ValidationError as error:
            problems = error.errors(include_url=False, include_input=False)
        if unknown := [".".join(map(str, p["loc"]))[:64] for p in problems if p["type"] == "extra_forbidden"]:
            message = f"A team cannot honour {', '.join(unknown[:10])}. It takes: {', '.join(cls.model_fields)}."
            raise ApiError(400, "unsupported_parameter", message, unknown[0])
        name = "".join(map(str, problems[0]["loc"][:1]))
        raise ApiError(400, "invalid_value", f"{name}: {problems[0]['msg']}.", name)


class RunRequest(_Body):
    inputs: dict[str, Any]
    trace: bool = False


class StreamOptions(_Body):
    include_usage: bool | None = None
    include_obfuscation: bool | None = None


class ChatRequest(_Body):
    messages: list[Any]
    model: str = ""  # any name will do, so that a client changes only its base_url
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    stop: str | Annotated[list[str], Field(max_length=16)] = []
    max_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float = Field(default=1, ge=0, le=1)
    frequency_penalty: float = Field(default=0, ge=-2, le=2)
    presence_penalty: float = Field(default=0, ge=-2, le=2)

    @classmethod
    def read(cls, document: dict[str, Any]) -> Self:
        asked = {name: value for name, value in document.items() if value not in _IDLE_VALUES.get(name, ())}
        return super().read({name: value for name, value in asked.items() if name not in _LABELS})

    @property
    def sampling(self) -> dict[str, float]:
        """The options that go on to the team's models."""
        return self.model_dump(exclude={"messages", "model", "stream", "stream_options", "stop"}, exclude_defaults=True)


class Completion(NamedTuple):
    """One reply to a chat, which can be sent whole or as events."""

    request: ChatRequest
    head: dict[str, Any]

    @classmethod
    def to(cls, request: ChatRequest, model: str, version: str) -> Completion:
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time())}
        return cls(request, head | {"model": model, "system_fingerprint": version})

    def whole(self, answer: Trace) -> dict[str, Any]:
        text, finish = self._ending(answer)
        message = {"role": "assistant", "content": text, "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": finish}
        return self.head | {"object": "chat.completion", "choices": [choice], "usage": usage_of(answer)}

    def opening_event(self) -> bytes:
        return self._delta({"role": "assistant", "content": ""})

    def closing_events(self, answer: Trace) -> bytes:
        text, finish = self._ending(answer)
        usage = self._chunk(choices=[], usage=usage_of(answer)) if self.request.stream_options.include_usage else b""
        return self._delta({"content": text}) + self._delta({}, finish) + usage + b"data: [DONE]\n\n"

    def _delta(self, delta: dict[str, str], finish: str | None = None) -> bytes:
        return self._chunk(choices=[{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}])

    def _chunk(self, **content: Any) -> bytes:
        return event(self.head | {"object": "chat.completion.chunk"} | content)

    def _ending(self, answer: Trace) -> tuple[str, str]:
        text, stop = answer.output or "", self.request.stop
        if ends := [text.find(mark) for mark in ([stop] if isinstance(stop, str) else stop) if mark and mark in text]:
            return text[: min(ends)], "stop"
        return text, "length" if any(turn.reply.cut and turn.reply.text == text for turn in answer.turns) else "stop"


def event(content: dict[str, Any]) -> bytes:
    return f"data: {json.dumps(content)}\n\n".encode()


def usage_of(answer: Trace) -> dict[str, int]:
    read = sum(turn.reply.prompt_tokens for turn in answer.turns)
    written = sum(turn.reply.completion_tokens for turn in answer.turns)
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def trace_of(answer: Trace, team: Team) -> list[dict[str, Any]]:
    """Who said what, after reading whom."""
    return [
        {
            "call": team.name(call),
            "agent": role,
            "read": [team.name(source) for source in team.plan.reads.get(call, team.plan.heard)],
            "text": reply.text,
            "prompt_tokens": reply.prompt_tokens,
            "completion_tokens": reply.completion_tokens,
            "seconds": round(seconds, 4),
        }
        for call, role, reply, _, seconds in answer.turns
    ]
