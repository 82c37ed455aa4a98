"""Runs an app: its function answers a case on a worker, and each call that it makes there becomes a turn."""

from __future__ import annotations

import asyncio
import hashlib
import itertools
import json
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from typing import Any

from beam_ray.core.errors import BeamRayError, BudgetExhausted, CallFailed, EndpointError, InputError, Outage, TryAgain
from beam_ray.core.plan import Call
from beam_ray.core.trace import Job, Trace, Turn
from beam_ray.models.model import Account, Context
from beam_ray.models.wire import CHAT, MESSAGES
from beam_ray.programs.app.calls import CURE, AppCall, AppModels
from beam_ray.programs.app.front import HttpResponse
from beam_ray.programs.app.pool import Asked, Host
from beam_ray.programs.app.roles import RoleFinder
from beam_ray.programs.app.upstream import is_anthropic
from beam_ray.programs.app.worker import Ending

APP_ID, IMPORT, ROLE_HEADER = "(app)", "(import)", "x-beam-ray-role"
MAX_CALLS = 2000  # in one run; more are a loop with no end
ATTEMPTS = 3  # at a run whose host is lost
Inputs = Mapping[str, Any] | None
OnCall = Callable[[], Awaitable[None]] | None


class AppRunner:
    def __init__(self, host: Host, models: AppModels, roles: RoleFinder) -> None:
        self._host, self._models, self._roles = host, models, roles
        self._numbers, self._alone = itertools.count(), asyncio.Lock()
        self._has_called, self._bypass = False, ""

    async def __call__(self, job: Job, account: Account, memo: Any = None) -> Trace:
        """Until the app has called us it runs alone: one that goes around us spends outside the budget."""
        async with AsyncExitStack() as alone:

            async def on_call() -> None:
                self._has_called = True
                await alone.aclose()

            await alone.enter_async_context(self._alone)
            if self._bypass:
                raise InputError(self._bypass)
            if self._has_called:
                await alone.aclose()
            run, ending = await self._run(job, job.inputs, account, on_call)
            trace = run.trace(ending)
            if not self._has_called and (ending.hosts or ending.output is not None):
                self._bypass = _why_no_call(ending)
                raise InputError(self._bypass)
            return trace._replace(warnings=self._models.bypassed(ending.hosts))

    async def load(self) -> None:
        """Import the app on a worker, and raise what goes wrong."""
        run, ending = await self._run(Job({}), None, Account(), None)
        if error := run.trace(ending).error:
            raise BeamRayError(error)

    async def _run(self, job: Job, inputs: Inputs, account: Account, on_call: OnCall) -> tuple[_RunCalls, Ending]:
        for _ in range(ATTEMPTS):
            run = _RunCalls(job, account, self._models, self._roles)
            number, serving = next(self._numbers), list[asyncio.Task[None]]()
            try:
                await self._host.start(number, inputs)
                return run, await self._serve_calls(number, run, serving, on_call)
            except Outage as lost:
                run.failure = lost, APP_ID
            except asyncio.CancelledError:
                for task in serving:
                    task.cancel()
                raise
            finally:
                with suppress(BeamRayError):
                    await self._host.stop(number)
                await asyncio.gather(*serving)  # calls that the app did not wait for are paid for too, by this case
        return run, Ending()

    async def _serve_calls(
        self, number: int, run: _RunCalls, serving: list[asyncio.Task[None]], on_call: OnCall
    ) -> Ending:
        async def serve(asked: Asked) -> None:
            response = await run.answer(asked)
            with suppress(Outage):  # the next event tells of it
                await self._host.respond(number, asked.number, response, run.failure is not None)

        while isinstance(event := await self._host.next_event(number), Asked):
            if len(serving) >= MAX_CALLS:
                return Ending(error=f"it made {MAX_CALLS:,} calls without an answer")
            serving.append(asyncio.create_task(serve(event)))
            if on_call and not event.at_import:
                await on_call()
        return event


def _why_no_call(ending: Ending) -> str:
    if not ending.hosts:
        return (
            "the app made no call through beam-ray, so it was not run again. It connected to nothing. If it "
            "answers from a cache, turn that off. If this case needs no model, put one first that does."
        )
    failure = f", and failed with {ending.error}" if ending.error else ""
    return (
        f"the app made no call through beam-ray, so it was not run again. It connected to "
        f"{', '.join(sorted(ending.hosts))}{failure}. {CURE} If this case needs no model, put one first that does."
    )


class _RunCalls:
    """The calls of one run, and what they say about its outcome, whatever the app made of them."""

    def __init__(self, job: Job, account: Account, models: AppModels, roles: RoleFinder) -> None:
        self._job, self._account, self._models, self._roles = job, account, models, roles
        self._turns: list[Turn] = []
        self._occurrences: Counter[tuple[bool, bytes]] = Counter()
        self._numbers, self._depth = itertools.count(), 0
        self.failure: tuple[Exception, str] | None = None  # and its role; no answer counts after it
        self._final: HttpResponse | None = None
        self._refused: tuple[Exception, str] | None = None  # a request that the app may do without

    async def answer(self, asked: Asked) -> HttpResponse:
        call, role = AppCall.of(asked.request), APP_ID
        if self._final:
            return self._final
        try:
            if call.is_free:
                return await self._models.relay(call)
            return await self._complete(call, role := self._role_of(call), asked.at_import)
        except Exception as error:
            return self._fail(call, role, Outage(str(error)) if isinstance(error, TryAgain) else error)

    def trace(self, ending: Ending) -> Trace:
        # A call was named before the later ones were seen, which may have divided or joined its role.
        turns = [turn._replace(role=self._role_of(AppCall.of(turn.sent))) for turn in self._turns]
        trace = Trace(None, sorted(turns, key=lambda turn: turn.call), self._depth)
        failure = self.failure or (self._refused if ending.error or not self._turns else None)
        if failure:
            error, role = failure
            if not isinstance(error, BudgetExhausted | CallFailed):
                raise error
            if self.failure or ending.error:
                return trace.ended_by(error, role)
        if ending.is_fatal:
            raise InputError(ending.error)
        if ending.error:
            return trace.ended_by(CallFailed(ending.error), APP_ID, in_code=True)
        return trace._replace(output=ending.output)

    def _role_of(self, call: AppCall) -> str:
        header = call.http.headers.get(ROLE_HEADER)
        if call.format:
            return self._roles.role_of(call.format.request(call.body), header)
        return header or call.http.route.removeprefix("/v1/")

    async def _complete(self, call: AppCall, role: str, at_import: bool) -> HttpResponse:
        job, began, depth, place = self._job, time.perf_counter(), self._depth + 1, Call(next(self._numbers), 0)
        # Counted by content, so that threads may come in any order, and the same request draws a new sample.
        same = at_import, hashlib.sha256(json.dumps(call.content, sort_keys=True).encode()).digest()
        occurrence = self._occurrences[same]
        self._occurrences[same] += 1
        repeats = at_import or job.deterministic or call.body.get("temperature") == 0
        case, sample = IMPORT if at_import else job.case, 0 if repeats else job.sample
        result = await self._models.complete(call, Context(case, sample, role, occurrence, self._account))
        if isinstance(reply := result.reply, Exception):
            return self._fail(call, role, reply, result.refusal)
        if not at_import:  # which production pays once, and not for each answer
            cost, seconds = result.price.uncached(reply.usage), time.perf_counter() - began
            self._turns.append(Turn(place, role, reply, cost, seconds, call.http))
            self._depth = max(self._depth, depth)
        return call.response(reply)

    def _fail(self, call: AppCall, role: str, error: Exception, refusal: HttpResponse | None = None) -> HttpResponse:
        response = refusal or _error(call, error)
        # The stack has made every retry that could help.
        response = response._replace(headers=response.headers | {"x-should-retry": "false"})
        is_of_the_request = isinstance(error, EndpointError) and response.status in (400, 404, 422)
        if is_of_the_request or (isinstance(error, CallFailed) and not isinstance(error, Outage)):
            self._refused = error, role
        elif not self.failure:
            self.failure, self._final = (error, role), response
        return response


def _error(call: AppCall, error: Exception) -> HttpResponse:
    status = 402 if isinstance(error, BudgetExhausted) else 403 if isinstance(error, InputError) else 502
    wire = MESSAGES if is_anthropic(call.http.route, call.http.headers) else CHAT
    body = json.dumps(wire.error(status, f"beam-ray: {error}")).encode()
    return HttpResponse(status, {"content-type": "application/json"}, body)
