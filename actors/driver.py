"""The graph-driver actor, and the caller's handle on it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from beam_ray.actors.agent import reach, start_agent
from beam_ray.actors.channel import WAITING_ACTOR, ActorLost, Channel, Exchange, Recipe
from beam_ray.actors.shipping import Parcel
from beam_ray.engine.ledger import Budget
from beam_ray.programs.team.node import AgentNode
from beam_ray.programs.team.team import Team
from beam_ray.search.driver import Driver

RESTARTS = 8  # that one call outlasts


@ray.remote(**WAITING_ACTOR)
class DriverActor(Exchange):
    """Serves one Driver."""


def _build(team: Parcel[Team], agents: dict[str, tuple[Any, Recipe]], budget: Budget, store: Path | None) -> Driver:
    return Driver(team.open(), budget, store, {name: reach(*agent) for name, agent in agents.items()})


class RemoteDriver:
    """Has the async methods of a Driver. It can be pickled, and a copy reaches the same actor."""

    def __init__(self, team: Team, nodes: Sequence[AgentNode], budget: Budget, store: Path | None) -> None:
        parcels = {node.id: Parcel(node, f"agent {node.id}") for node in team.nodes}
        # The config's own models were resolved into the nodes, and unused ones need not pickle.
        lean = team.config.model_copy(update={"llm": None, "decision_llm": None, "judge": None, "agents": []})
        packed = Parcel(replace(team, config=lean), "the scorer")
        # The caller owns the agents, so that they outlive a driver that is killed.
        self.agents = {node.id: start_agent(node.id, parcels[node.id]) for node in nodes}
        beside_the_store = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self.actor = DriverActor.options(scheduling_strategy=beside_the_store).remote("driver")  # type: ignore[attr-defined]
        self._channel = Channel(self.actor, partial(_build, packed, self.agents, budget, store))
        self._session = ray.get_runtime_context().get_worker_id()

    def is_of_this_session(self) -> bool:
        return ray.is_initialized() and ray.get_runtime_context().get_worker_id() == self._session

    def __getattr__(self, method: str) -> Any:
        if method.startswith("_") or not hasattr(Driver, method):
            raise AttributeError(method)

        async def call(*arguments: Any) -> Any:
            """A restarted driver finds in the store all that had been paid for, so the call is simply made again."""
            for _ in range(RESTARTS):
                with suppress(ActorLost):
                    return await self._channel.call(method, *arguments)
            raise ActorLost("the driver actor keeps dying. Look in Ray's logs for the cause, such as a lack of memory.")

        return call

    def kill(self) -> None:
        for actor in (self.actor, *(actor for actor, _ in self.agents.values())):
            ray.kill(actor)
