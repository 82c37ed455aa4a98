"""The one way to an agent: look in the store, retry, wait for a slot, reserve the budget, call."""

from __future__ import annotations

import asyncio
import math
import random
from dataclasses import dataclass, field

from beam_ray.core.errors import (
    BeamRayError,
    CallFailed,
    EndpointError,
    InputError,
    Outage,
    RateLimited,
    TryAgain,
    Unreachable,
)
from beam_ray.core.messages import Reply, Request
from beam_ray.core.usage import Cost
from beam_ray.engine.agent import Agent
from beam_ray.engine.ledger import Budget, Ledger
from beam_ray.engine.limiter import Limiter
from beam_ray.engine.store import Store

ATTEMPTS = 7  # about 15 s of backoff in all
ATTEMPTS_TO_CONNECT = 3  # at an endpoint that has never answered, the address is probably wrong
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 30.0
RATE_LIMIT_PATIENCE = 600.0  # seconds that one call waits out 429s

_jitter = random.Random()


@dataclass
class Tab:
    """What some calls added to the bill, failed attempts included and stored replies not."""

    paid: Cost = field(default_factory=Cost)


class Gate:
    """Belongs to one event loop. Without a store it keeps nothing, and without a budget it only counts."""

    def __init__(self, budget: Budget | None = None, store: Store | None = None) -> None:
        self.store, self.ledger = store, Ledger(budget or Budget(), store)
        self.calls = 0
        self._answering: set[str] = set()  # endpoints
        self._limiters: dict[str, Limiter] = {}
        self._flying: dict[bytes, asyncio.Future[BeamRayError | None]] = {}

    def limiter(self, agent: Agent) -> Limiter:
        """The endpoint's limiter. Where its agents name different limits, the lowest holds."""
        most = agent.node.settings.max_concurrency
        if (limiter := self._limiters.get(agent.endpoint)) is None or most < limiter.most:
            limiter = self._limiters[agent.endpoint] = Limiter(most)
        return limiter

    async def ask(self, agent: Agent, request: Request, scope: str = "", tab: Tab | None = None) -> Reply:
        """The agent's reply. With a store, one request in one scope is paid for once, even if it is still in flight."""
        if not self.store:
            return await self._retry(agent, request, tab, None)
        key = agent.key(scope, request)
        while twin := self._flying.get(key):
            if failure := await asyncio.shield(twin):
                raise failure
        if reply := self.store.get(key):
            return reply
        self._flying[key] = asyncio.get_running_loop().create_future()
        failure = None
        try:
            return await self._retry(agent, request, tab, key)
        except BeamRayError as error:
            failure = error
            raise
        finally:
            self._flying.pop(key).set_result(failure)

    async def _retry(self, agent: Agent, request: Request, tab: Tab | None, key: bytes | None) -> Reply:
        limiter, failures, refusals, waited = self.limiter(agent), 0, 0, 0.0
        while True:
            era = await limiter.acquire()
            try:
                reply = await self._attempt(agent, request, tab, key)
                limiter.speed_up()
                return reply
            except RateLimited as error:
                limiter.slow_down(era)
                refusals += 1
                waited += (pause := _pause(error, refusals))
                if waited > RATE_LIMIT_PATIENCE or refusals > 100:
                    raise Outage(f"the endpoint's rate limit does not lift ({error})") from None
                await asyncio.sleep(pause)  # in its slot, or the next in line would only be refused too
                continue
            except TryAgain as error:
                failures += 1
                is_new = agent.endpoint not in self._answering
                if isinstance(error, Unreachable) and failures >= ATTEMPTS_TO_CONNECT and is_new:
                    failure = Outage if self._answering else EndpointError
                    raise failure(f"{error}. Check llm.base_url, and that the server is running.") from None
                if failures >= ATTEMPTS or (pause := _pause(error, failures)) > RATE_LIMIT_PATIENCE:
                    raise Outage(f"{error} (after {failures} attempts)") from None
            finally:
                limiter.release()
            await asyncio.sleep(pause)

    async def _attempt(self, agent: Agent, request: Request, tab: Tab | None, key: bytes | None) -> Reply:
        if self.ledger.budget and not agent.predictable:
            async with agent.first_call:
                if not agent.predictable:
                    return await self._pay(agent, request, tab, key)
        return await self._pay(agent, request, tab, key)

    async def _pay(self, agent: Agent, request: Request, tab: Tab | None, key: bytes | None) -> Reply:
        bound = agent.most_tokens(request)
        reserved, charge = agent.price.most(bound), Cost()
        if agent.node.execute_fn and not agent.price.known:
            reserved = Cost(reserved.tokens)  # most functions are free, and one that is not is caught below
        await self.ledger.reserve(reserved)
        try:
            if self.store:
                await self.store.sync()
            charge = reserved  # from here on, a call whose usage we never learn may have cost that much
            reply = await agent.attempt(request)
            self.calls += 1
            self._answering.add(agent.endpoint)
            agent.saw(reply, bound)
            used = agent.price.cost(reply.usage)
            charge = max(used, reserved) if reply.estimated and not agent.node.execute_fn else used
            if self.store and key:
                self.store.put(key, reply)
        except CallFailed as error:
            charge = agent.price.cost(error.billed) if error.billed else reserved if agent.may_spend else Cost()
            raise
        except EndpointError:
            charge = reserved if agent.node.execute_fn else Cost()  # a function may have paid for calls before it
            raise
        finally:
            self.ledger.settle(reserved, charge)
            if tab:
                tab.paid = tab.paid.plus(charge)
        if self.store:
            await self.store.sync()
        if self.ledger.budget.usd and math.isnan(charge.usd):
            raise InputError(f"agent {agent.node.id} uses tokens, and their price is not known. Set its llm.price.")
        return reply


def _pause(error: TryAgain, failures: int) -> float:
    if error.retry_after and error.retry_after > 0:
        return error.retry_after * _jitter.uniform(1, 1.2)
    return min(LONGEST_PAUSE, FIRST_PAUSE * 2 ** (failures - 1)) * _jitter.uniform(0.5, 1.5)
