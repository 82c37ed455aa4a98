"""The tokens of one run of a graph, by node."""

from __future__ import annotations

from collections.abc import Callable, Container
from contextvars import ContextVar
from typing import Any
from uuid import UUID, uuid4

from langchain_core.outputs import LLMResult

from beam_ray.engine.agent import TOKENS_PER_REQUEST
from beam_ray.integrations.langchain.callbacks import LangChainCallbackHandler
from beam_ray.integrations.langgraph.nodes import speaking

OTHERS = "(other nodes)"
metering: ContextVar[Meter | None] = ContextVar("beam_meter", default=None)


def report_usage(prompt_tokens: int, completion_tokens: int) -> None:
    """Call it in a node that reaches a model without LangChain. Outside a search it does nothing."""
    if meter := metering.get():
        meter.count(uuid4(), prompt_tokens, completion_tokens)
        meter.check(meter)


class Meter(LangChainCallbackHandler):
    """`check` is called before each model call, and stops the run by raising."""

    raise_error = True

    def __init__(self, nodes: Container[str], check: Callable[[Meter], None], most_written: int) -> None:
        super().__init__()
        self._nodes, self.check, self._most_written = nodes, check, most_written
        self.by_node: dict[str, tuple[int, int, bool]] = {}  # read, written, estimated
        self.failures: list[BaseException] = []  # of model calls
        self.replies: list[str] = []
        self.steps = 0
        self._flying: dict[UUID, tuple[int, int]] = {}  # the most that each call without a reply may cost

    @property
    def billed(self) -> tuple[int, int]:
        """With the calls that are in flight or were abandoned, as when another node crashes."""
        read, written = zip((self.prompt_tokens, self.completion_tokens), *self._flying.copy().values(), strict=True)
        return sum(read), sum(written)

    def on_chain_start(self, *_: Any, metadata: dict[str, Any] | None = None, **kwargs: Any) -> None:
        self.steps = max(self.steps, (metadata or {}).get("langgraph_step", 0))

    def on_llm_start(self, serialized: dict[str, Any], prompts: list[str], *, run_id: UUID, **kwargs: Any) -> None:
        cap = (kwargs.get("metadata") or {}).get("ls_max_tokens") or self._most_written
        self._flying[run_id] = TOKENS_PER_REQUEST + len("".join(prompts).encode(errors="replace")), cap
        try:
            self.check(self)
        except Exception:
            del self._flying[run_id]
            raise
        super().on_llm_start(serialized, prompts, run_id=run_id, **kwargs)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        super().on_llm_end(response, run_id=run_id, **kwargs)
        self.replies += [choice.text for choices in response.generations for choice in choices]

    def count(self, run_id: UUID, prompt_tokens: int, completion_tokens: int, estimated: bool = False) -> None:
        super().count(run_id, prompt_tokens, completion_tokens, estimated)
        node = name if (name := speaking.get()) and name in self._nodes else OTHERS
        with self._lock:
            self._flying.pop(run_id, None)
            read, written, guessed = self.by_node.get(node, (0, 0, False))
            self.by_node[node] = read + prompt_tokens, written + completion_tokens, guessed or estimated

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        super().on_llm_error(error, run_id=run_id, **kwargs)
        if isinstance(error, Exception):  # and not a cancellation
            self._flying.pop(run_id, None)
            self.failures.append(error)
