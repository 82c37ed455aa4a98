"""The tokens of one run of a graph, by node."""

from __future__ import annotations

from collections.abc import Callable, Container
from contextvars import ContextVar
from typing import Any
from uuid import UUID, uuid4

from langchain_core.outputs import LLMResult

from beam_ray.core.errors import CallFailed
from beam_ray.integrations.langchain.callbacks import LangChainCallbackHandler
from beam_ray.integrations.langchain.failures import endpoint_failure
from beam_ray.integrations.langgraph.nodes import speaking
from beam_ray.models.prices import TOKENS_PER_MESSAGE, TOKENS_PER_REQUEST

OTHERS = "(other nodes)"
_SCHEMAS = ("tools", "functions", "response_format")  # a model reads these beside its messages
metering: ContextVar[Meter | None] = ContextVar("beam_meter", default=None)


def report_usage(prompt_tokens: int, completion_tokens: int) -> None:
    """Call it in a node that reaches a model without LangChain. Outside a search it does nothing."""
    if meter := metering.get():
        meter.count(uuid4(), prompt_tokens, completion_tokens)
        meter.admit(next_call := uuid4(), prompt_tokens, completion_tokens)  # it may be as large, and comes unannounced
        meter.flying.pop(next_call)


class Meter(LangChainCallbackHandler):
    """`check` is called before each model call, and stops the run by raising."""

    raise_error = True

    def __init__(self, nodes: Container[str], check: Callable[[Meter], None], most_written: int) -> None:
        super().__init__()
        self._nodes, self._check = nodes, check
        self.most_written = most_written  # by a model with no cap
        self.peak = (0, 0)  # the most that it had to have room for
        self.stopped: Exception | None = None
        self.by_node: dict[str, tuple[int, int, bool]] = {}  # read, written, estimated
        self.failures: list[BaseException] = []  # of model calls
        self.replies: list[str] = []
        self.steps = 0
        self.flying: dict[UUID, tuple[int, int]] = {}  # the most that each call without a reply may cost

    @property
    def billed(self) -> tuple[int, int]:
        """With the calls that are in flight or were abandoned, as when another node crashes."""
        read, written = zip(*self.flying.copy().values(), (self.prompt_tokens, self.completion_tokens), strict=True)
        return sum(read), sum(written)

    def admit(self, run_id: UUID, read: int, written: int) -> None:
        """Hold room for a call, or stop the run."""
        self.flying[run_id] = read, written
        try:
            self._check(self)
        except Exception as error:
            del self.flying[run_id]
            self.stopped = error
            raise
        read, written = self.billed
        self.peak = max(self.peak[0], read), max(self.peak[1], written)

    def on_chain_start(self, *_: Any, metadata: dict[str, Any] | None = None, **kwargs: Any) -> None:
        self.steps = max(self.steps, (metadata or {}).get("langgraph_step", 0))

    def on_llm_start(self, serialized: dict[str, Any], prompts: list[str], *, run_id: UUID, **kwargs: Any) -> None:
        params = kwargs.get("invocation_params") or {}
        texts = [*prompts, *(str(params[name]) for name in _SCHEMAS if params.get(name))]
        read = TOKENS_PER_REQUEST + sum(len(text.encode(errors="replace")) + TOKENS_PER_MESSAGE for text in texts)
        cap = (kwargs.get("metadata") or {}).get("ls_max_tokens") or self.most_written
        self.admit(run_id, read, cap * (params.get("n") or 1))
        super().on_llm_start(serialized, prompts, run_id=run_id, **kwargs)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        super().on_llm_end(response, run_id=run_id, **kwargs)
        self.replies += [choice.text for choices in response.generations for choice in choices]

    def count(self, run_id: UUID, prompt_tokens: int, completion_tokens: int, estimated: bool = False) -> None:
        super().count(run_id, prompt_tokens, completion_tokens, estimated)
        node = name if (name := speaking.get()) and name in self._nodes else OTHERS
        with self._lock:
            self.flying.pop(run_id, None)
            self.most_written = max(self.most_written, 2 * completion_tokens)
            read, written, guessed = self.by_node.get(node, (0, 0, False))
            self.by_node[node] = read + prompt_tokens, written + completion_tokens, guessed or estimated

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        super().on_llm_error(error, run_id=run_id, **kwargs)
        if isinstance(error, Exception):  # and not a cancellation
            self.failures.append(error)
            failure = endpoint_failure(error, "the graph's model")
            if not isinstance(failure, CallFailed) or failure.billed is not None:  # a lost reply may have been paid for
                self.flying.pop(run_id, None)
