"""The Serve application: replicas that each run the whole team."""

from __future__ import annotations

import asyncio
import importlib
from typing import Any

from ray import serve
from ray.serve.config import BackpressureConfig

from beam_ray.actors.model import RemoteModel
from beam_ray.core.errors import InputError
from beam_ray.models.local import LocalLLM
from beam_ray.models.model import Attempt
from beam_ray.models.stack import Stack
from beam_ray.programs.team.node import AgentNode
from beam_ray.serve.api import TeamAPI, log
from beam_ray.serve.errors import RETRY_AFTER
from beam_ray.serve.metrics import Meters
from beam_ray.serve.rollout import POLL_SECONDS, Release, Rollout
from beam_ray.serve.service import Service
from beam_ray.serve.settings import ServeSettings
from beam_ray.utils.loops import in_thread


def build_app(args: dict[str, Any]) -> serve.Application:
    """The builder for `serve run` and `serve deploy`. `args` are those of ServeSettings."""
    settings = ServeSettings.of(args)
    return application(settings, Rollout(settings))


def application(settings: ServeSettings, rollout: Rollout) -> serve.Application:
    size: dict[str, Any] = {"num_replicas": settings.replicas}
    if settings.max_replicas:
        bounds = {"min_replicas": settings.replicas, "max_replicas": settings.max_replicas}
        pace = {"look_back_period_s": 15, "upscale_delay_s": 5}  # Serve's own takes a minute
        size = {"autoscaling_config": bounds | pace | {"target_ongoing_requests": settings.max_requests / 2}}
    # Replicas refuse overload themselves, in OpenAI's shape. Serve's own limits lie beyond that, as a second line.
    beyond = 2 * settings.max_requests + 1024  # those at work, and as many uploads
    return serve.deployment(
        serve.ingress()(Replica),
        name="Team",
        ray_actor_options={"num_cpus": 0},
        max_ongoing_requests=beyond,
        max_queued_requests=beyond,
        backpressure_config=BackpressureConfig(status_code=503, retry_after_s=RETRY_AFTER),
        max_surge_percent=100,  # a new deployment's replicas are ready before the old ones stop
        graceful_shutdown_timeout_s=settings.timeout,
        max_constructor_retry_count=3,
        **size,
    ).bind(settings, rollout)


class Replica:
    async def __init__(self, settings: ServeSettings, rollout: Rollout) -> None:  # type: ignore[misc]
        importlib.import_module("openai")  # or the first request would wait for it
        self._rollout, self._stack, self._meters = rollout, Stack(), Meters()
        self._release = rollout.latest()
        self._api = TeamAPI(settings, self._serve(self._release))
        self._following = asyncio.create_task(self._follow())

    def __serve_build_asgi_app__(self) -> TeamAPI:
        return self._api

    def _serve(self, release: Release) -> Service:
        return Service(release.team.load(), release.version, self._stack, self._reach)

    def _reach(self, node: AgentNode) -> Attempt:
        if isinstance(node.llm, LocalLLM):  # all replicas share one copy of the weights, which outlives a rollout
            node.llm.host = RemoteModel(node.llm.checkpoint)
        return self._meters.around(node)

    async def _follow(self) -> None:
        while True:
            self._api.service.share_endpoints(max(1, serve.get_replica_context().world_size))
            await asyncio.sleep(POLL_SECONDS)
            try:
                await in_thread(self._take_news)
            except Exception as error:
                why = error if isinstance(error, InputError) else type(error).__name__
                log.error("Version %s stays in service. %s", self._api.service.version, why)

    def _take_news(self) -> None:
        self._rollout.publish_change()
        if (release := self._rollout.latest()).version != self._release.version:
            self._release = release  # first, so that one that fails on this node is not tried for ever
            self._api.service = self._serve(release)
            log.info("Serving version %s.", release.version)
