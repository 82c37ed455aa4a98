"""An agent as the gate sees it: a way to reach it, and the most that a request can cost."""

from __future__ import annotations

import asyncio
import hashlib
import json
from collections.abc import Awaitable, Callable
from functools import cached_property

from beam_ray.core.messages import Reply, Request
from beam_ray.core.usage import Usage
from beam_ray.models.prices import Price, most_usage
from beam_ray.programs.team.node import AgentNode

Attempt = Callable[[Request], Awaitable[Reply]]


class Agent:
    def __init__(self, node: AgentNode, attempt: Attempt | None = None) -> None:
        """`node` is resolved. `attempt` reaches it, and by default it runs in this process."""
        self.node, self.attempt = node, attempt or node.respond
        self.endpoint = node.endpoint
        self.first_call = asyncio.Lock()
        # Nothing caps what the user's own code spends. Until it has shown us, it makes one call at a time.
        self.predictable = node.is_capped
        self.may_spend = not node.execute_fn  # a function is free until it reports a token
        self._most_seen = (0, 0)

    @cached_property
    def price(self) -> Price:
        return self.node.price

    @cached_property
    def _identity(self) -> bytes:
        return f"{self.node.identity}\0{self.node.id}\0".encode()

    def key(self, scope: str, request: Request) -> bytes:
        """Where the reply is stored. Two copies of one agent have different ids, so they draw different samples."""
        fields = request.messages if request.state is None else [request.state]
        texts = [scope, *(f"{name}={value}" for field in fields for name, value in field.items())]
        if (options := request.options) or request.max_tokens:
            texts.append(json.dumps([options, request.max_tokens], sort_keys=True, default=str))
        joined = "".join([f"{len(text)}:{text}" for text in texts])
        return hashlib.sha256(self._identity + joined.encode(errors="surrogatepass")).digest()[:20]

    def most_tokens(self, request: Request) -> Usage:
        most = most_usage(request, self.node.settings)
        return Usage(max(most.input, self._most_seen[0]), max(most.output, self._most_seen[1]))

    def saw(self, reply: Reply, bound: Usage) -> None:
        """Raise the bound for good if a reply broke it."""
        self.predictable = True
        self.may_spend |= bool(reply.tokens)
        if reply.prompt_tokens > bound.input or reply.completion_tokens > bound.output:
            read, written = self._most_seen
            self._most_seen = max(read, 2 * reply.prompt_tokens), max(written, 2 * reply.completion_tokens)
