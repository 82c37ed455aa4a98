"""`check`: try each of a team's models once."""

from __future__ import annotations

import time
from collections import defaultdict
from typing import NamedTuple

from beam_ray.api.runtime import prepare
from beam_ray.core.errors import BeamRayError
from beam_ray.core.messages import Request
from beam_ray.programs.team.node import AgentNode
from beam_ray.programs.team.team import Team
from beam_ray.utils.loops import gather, run_sync

# The model keeps its own settings, since those are what is being tried. OpenAI's JSON mode wants the word JSON.
# Some models refuse a system message, and every real request has one.
GREETING = [
    {"role": "system", "content": "You answer in JSON."},
    {"role": "user", "content": 'Reply with this JSON and nothing else: {"ok": true}'},
]


class Probe(NamedTuple):
    model: str
    agents: list[str]
    seconds: float
    tokens: int | None = None  # None if no usage was reported
    error: str | None = None


def probe_models(team: Team) -> list[Probe]:
    """One attempt, with no retry, for each model, endpoint and key. An execute_fn is never called."""
    nodes = [node for node in (*team.nodes_for(team.plan), team.judge) if node and not node.execute_fn]
    prepare(nodes)
    users = defaultdict(list)
    for node in nodes:
        llm = node.settings
        users[node.endpoint, llm.model_name, llm.factory, llm.api_key_env, *llm.headers_env.items()].append(node)

    async def probe_all() -> list[Probe]:
        return await gather(*map(_probe, users.values()))

    return run_sync(probe_all())


async def _probe(nodes: list[AgentNode]) -> Probe:
    node, agents, began = nodes[0], [node.id for node in nodes], time.perf_counter()
    model = node.settings.factory or f"{node.settings.model_name} at {node.endpoint}"
    try:
        reply = await node.respond(Request(GREETING))
    except BeamRayError as error:
        return Probe(model, agents, time.perf_counter() - began, error=str(error))
    return Probe(model, agents, time.perf_counter() - began, None if reply.estimated else reply.tokens)
