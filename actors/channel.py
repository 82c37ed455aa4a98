"""Many small calls to an actor, carried in few Ray tasks.

A remote call costs more than a model call does on our side. So the calls made in one tick of the loop travel together,
and each trip brings back whichever results are ready: a fast reply never waits for a slow one of its batch.
"""

from __future__ import annotations

import asyncio
import itertools
import traceback
import uuid
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import ray.exceptions

from beam_ray.errors import BeamRayError

Recipe = Callable[[], Any]
Request = tuple[int, str, tuple[Any, ...]]  # number, method, arguments
Result = tuple[int, Any, BeamRayError | None]  # number, value, failure

# For actors that wait on the network. Task events would cost more than the calls that they describe.
WAITING_ACTOR: dict[str, Any] = {
    "num_cpus": 0,
    "enable_task_events": False,
    "max_restarts": -1,
    "max_concurrency": 100_000,
}


class ActorLost(BeamRayError):
    """The actor died with the call in hand. Ray starts it again."""


@dataclass
class _Mailbox:
    recipe: Recipe
    running: dict[int, asyncio.Task[None]] = field(default_factory=dict)
    ready: list[Result] = field(default_factory=list)
    trips: deque[asyncio.Future[None]] = field(default_factory=deque)

    def finished(self, number: int, _: object) -> None:
        del self.running[number]
        if self.trips and (self.ready or not self.running):
            for _trip in range(1 if self.running else len(self.trips)):
                self.trips.popleft().set_result(None)


class Exchange:
    """The actor's end. A Channel can call any async method of the object that it serves.

    The recipe for that object comes with a channel's first trip, and not through the constructor. So a restarted actor
    gets it again however large it is, and a failure to build is an ordinary error.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._served: Any = None
        self._mailboxes: dict[str, _Mailbox] = {}

    def __repr__(self) -> str:
        return self._name

    async def warm_up(self, recipe: Recipe | None) -> None:
        with suppress(Exception):  # the first call will meet it again, and report it
            self._served = self._served or (recipe and recipe())

    async def exchange(
        self, client: str, recipe: Recipe | None, requests: list[Request], cancelled: list[int]
    ) -> list[Result] | None:
        """None tells a client that this is not the actor that it was talking to."""
        if recipe:
            self._mailboxes[client] = _Mailbox(recipe)
        if (box := self._mailboxes.get(client)) is None:
            return None
        for request in requests:
            box.running[request[0]] = task = asyncio.create_task(self._serve(box, *request))
            task.add_done_callback(partial(box.finished, request[0]))
        for number in cancelled:
            if number in box.running:
                box.running[number].cancel()
        if box.running and not box.ready:
            box.trips.append(woken := asyncio.get_running_loop().create_future())
            await woken
        ready, box.ready = box.ready, []
        return ready

    async def _serve(self, box: _Mailbox, number: int, method: str, arguments: tuple[Any, ...]) -> None:
        try:
            self._served = self._served or box.recipe()
            value = await getattr(self._served, method)(*arguments)
            box.ready.append((number, value, None))
        except BeamRayError as error:
            box.ready.append((number, None, error))
        except Exception:  # it might not survive pickling
            box.ready.append((number, None, BeamRayError(traceback.format_exc())))


class Channel:
    """The caller's end. It belongs to one event loop. Cancelling a call cancels it in the actor."""

    def __init__(self, actor: Any, recipe: Recipe) -> None:
        self._actor, self._recipe = actor, recipe
        self._numbers = itertools.count()
        self._restarting = False
        self._reset()

    def _reset(self) -> None:
        self._client, self._first, self._trips, self._due = uuid.uuid4().hex, True, 0, False
        self._pending: dict[int, asyncio.Future[Any]] = {}
        self._requests: list[Request] = []
        self._cancelled: list[int] = []

    async def call(self, method: str, *arguments: Any) -> Any:
        number = next(self._numbers)
        self._pending[number] = result = asyncio.get_running_loop().create_future()
        self._requests.append((number, method, arguments))
        self._send_soon()
        try:
            return await result
        except asyncio.CancelledError:
            if self._pending.pop(number, None):
                self._cancelled.append(number)
                self._send_soon()
            raise

    def _send_soon(self) -> None:
        if not self._due:
            self._due = True
            asyncio.get_running_loop().call_soon(self._send)

    def _send(self) -> None:
        self._due = False
        if self._restarting or not (self._requests or self._cancelled or (self._pending and not self._trips)):
            return
        requests, self._requests, cancelled, self._cancelled = self._requests, [], self._cancelled, []
        recipe = self._recipe if self._first else None
        try:
            trip = asyncio.wrap_future(self._actor.exchange.remote(self._client, recipe, requests, cancelled).future())
        except Exception as error:
            self._fail([request[0] for request in requests], BeamRayError(f"cannot send a call to Ray: {error}"))
            return
        self._first = False
        self._trips += 1
        trip.add_done_callback(partial(self._receive, self._client))

    def _receive(self, client: str, trip: asyncio.Future[list[Result] | None]) -> None:
        error = asyncio.CancelledError() if trip.cancelled() else trip.exception()
        if client != self._client:
            return
        if error or (results := trip.result()) is None:
            self._fail(list(self._pending), _explained(error))
            self._reset()
            if not trip.cancelled():
                self._await_restart()
            return
        self._trips -= 1
        for number, value, failure in results:
            if failure:
                self._fail([number], failure)
            elif (result := self._pending.pop(number, None)) and not result.done():
                result.set_result(value)
        if self._pending and not self._trips:
            self._send_soon()

    def _await_restart(self) -> None:
        """Ray fails a call to an actor that is restarting, so new ones are held back until it is up."""

        def resume(probe: asyncio.Future[None]) -> None:
            self._restarting = False
            if not probe.cancelled():
                probe.exception()  # an actor that is gone for good fails the next trip too
                self._send_soon()

        self._restarting = True
        probe = self._actor.warm_up.options(max_task_retries=-1).remote(None)
        asyncio.wrap_future(probe.future()).add_done_callback(resume)

    def _fail(self, numbers: list[int], failure: BeamRayError) -> None:
        for number in numbers:
            if (result := self._pending.pop(number, None)) and not result.done():
                result.set_exception(failure)


def _explained(error: BaseException | None) -> BeamRayError:
    failed_to_start = isinstance(error, ray.exceptions.RayActorError) and error.actor_init_failed
    if failed_to_start or isinstance(error, ray.exceptions.RayTaskError):
        return BeamRayError(str(error))
    return ActorLost("its actor died")
