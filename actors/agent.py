"""Each AgentNode as an actor that holds its own client."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

import ray

from beam_ray.actors.channel import WAITING_ACTOR, ActorLost, Channel, Exchange, Recipe
from beam_ray.actors.model import RemoteModel
from beam_ray.actors.shipping import Parcel
from beam_ray.core.errors import TryAgain
from beam_ray.core.messages import Reply, Request
from beam_ray.engine.agent import Attempt
from beam_ray.models.local import LocalLLM
from beam_ray.models.openai import OpenAILLM
from beam_ray.programs.team.node import AgentNode


@ray.remote(**WAITING_ACTOR)
class AgentActor(Exchange):
    """Serves one AgentNode."""


def _unpack(parcel: Parcel[AgentNode]) -> AgentNode:
    node = parcel.open()
    if isinstance(node.llm, OpenAILLM):
        importlib.import_module("openai")  # now, while the other actors are starting too
    elif isinstance(node.llm, LocalLLM):
        node.llm.host = RemoteModel(node.llm.checkpoint)
    return node


def start_agent(name: str, node: Parcel[AgentNode]) -> tuple[Any, Recipe]:
    actor, recipe = AgentActor.remote(name), partial(_unpack, node)  # type: ignore[attr-defined]
    actor.warm_up.remote(recipe)
    return actor, recipe


def reach(actor: Any, recipe: Recipe) -> Attempt:
    channel = Channel(actor, recipe)

    async def attempt(request: Request) -> Reply:
        try:
            return await channel.call("respond", request)
        except ActorLost as error:
            raise TryAgain(str(error), billed=None) from None

    return attempt
