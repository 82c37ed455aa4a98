"""An agent as the gate sees it: a way to reach it, and the most that a request can cost."""

from __future__ import annotations

import asyncio
import hashlib
import math
from collections.abc import Awaitable, Callable
from functools import cached_property

from beam_ray.engine.ledger import Bill
from beam_ray.models.base import Reply
from beam_ray.models.prices import Tariff
from beam_ray.programs.team.node import AgentNode, Request

Attempt = Callable[[Request], Awaitable[Reply]]

# A chat template adds markers around each message, and some add a preamble of their own.
TOKENS_PER_MESSAGE, TOKENS_PER_REQUEST = 8, 100


class Agent:
    def __init__(self, node: AgentNode, attempt: Attempt | None = None) -> None:
        """`node` is resolved. `attempt` reaches it, and by default it runs in this process."""
        self.node, self.attempt = node, attempt or node.respond
        self.endpoint = node.endpoint
        self.first_call = asyncio.Lock()
        # Nothing caps what the user's own code spends. Until it has shown us, it makes one call at a time.
        self.predictable = node.is_capped
        self.may_spend = not node.execute_fn  # a function is free until it reports a token
        self._overhead = TOKENS_PER_REQUEST + len(str(node.settings.options).encode())
        self._most_seen = (0, 0)

    @cached_property
    def tariff(self) -> Tariff | None:
        return self.node.tariff

    @cached_property
    def _identity(self) -> bytes:
        return f"{self.node.identity}\0{self.node.id}\0".encode()

    def key(self, scope: str, request: Request) -> bytes:
        """Where the reply is stored. Two copies of one agent have different ids, so they draw different samples."""
        fields = [request] if isinstance(request, dict) else request
        texts = [scope, *(f"{name}={value}" for field in fields for name, value in field.items())]
        joined = "".join([f"{len(text)}:{text}" for text in texts])
        return hashlib.sha256(self._identity + joined.encode(errors="surrogatepass")).digest()[:20]

    def most_tokens(self, request: Request) -> tuple[int, int]:
        """An upper bound on the tokens read and written: no tokenizer makes more than one token of a byte."""
        texts = request.values() if isinstance(request, dict) else [message["content"] for message in request]
        read = sum([len(str(text).encode(errors="surrogatepass")) + TOKENS_PER_MESSAGE for text in texts])
        return max(read + self._overhead, self._most_seen[0]), max(self.node.settings.max_tokens, self._most_seen[1])

    def saw(self, reply: Reply, bound: tuple[int, int]) -> None:
        """Raise the bound for good if a reply broke it."""
        self.predictable = True
        self.may_spend |= bool(reply.tokens)
        if reply.prompt_tokens > bound[0] or reply.completion_tokens > bound[1]:
            read, written = self._most_seen
            self._most_seen = max(read, 2 * reply.prompt_tokens), max(written, 2 * reply.completion_tokens)

    def bill(self, prompt_tokens: int, completion_tokens: int) -> Bill:
        tokens = prompt_tokens + completion_tokens
        if self.tariff:
            return Bill(tokens, self.tariff.usd(prompt_tokens, completion_tokens))
        return Bill(tokens, math.nan if tokens else 0.0)
