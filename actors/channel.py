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

from beam_ray.actors.tuning import tune_this_process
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

    The recipe for that object comes when a channel opens, and not through the constructor. So a restarted actor gets
    it again however large it is, and a failure to build is an ordinary error.
    """

    def __init__(self, name: str) -> None:
        tune_this_process()
        self._name = name
        self._served: Any = None
        self._mailboxes: dict[str, _Mailbox] = {}

    def __repr__(self) -> str:
        return self._name

    async def warm_up(self, recipe: Recipe) -> None:
        with suppress(Exception):  # the first call will meet it again, and report it
            self._served = self._served or recipe()

    async def open(self, client: str, recipe: Recipe) -> None:
        self._mailboxes[client] = _Mailbox(recipe)

    async def exchange(self, load: tuple[str, list[Request], list[int]]) -> list[Result] | None:
        """None tells a client that this is not the actor that it was talking to."""
        client, requests, cancelled = load  # Ray's cost is per argument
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
        self._reset()

    def _reset(self) -> None:
        self._client, self._trips, self._due = uuid.uuid4().hex, 0, False
        self._opening: asyncio.Future[None] | None = None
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
        if not (self._requests or self._cancelled or (self._pending and not self._trips)):
            return
        try:
            if not self._opening:
                self._open()
            elif self._opening.done():
                self._travel()
        except Exception as error:
            unsent, self._requests, self._cancelled = self._requests, [], []
            self._fail([request[0] for request in unsent], BeamRayError(f"cannot send a call to Ray: {error}"))

    def _open(self) -> None:
        """Calls are held back until the actor answers: Ray may reorder them, and fails those that meet a restart."""

        def opened(opening: asyncio.Future[None]) -> None:
            if error := _failure_of(opening):
                self._give_up(error)
            else:
                self._send_soon()

        opening = self._actor.open.options(max_task_retries=-1).remote(self._client, self._recipe)
        self._opening = asyncio.wrap_future(opening.future())
        self._opening.add_done_callback(opened)

    def _travel(self) -> None:
        trip = self._actor.exchange.remote((self._client, self._requests, self._cancelled))
        self._requests, self._cancelled = [], []
        self._trips += 1
        asyncio.wrap_future(trip.future()).add_done_callback(partial(self._receive, self._client))

    def _receive(self, client: str, trip: asyncio.Future[list[Result] | None]) -> None:
        error = _failure_of(trip)
        if client != self._client:
            return
        if error or (results := trip.result()) is None:
            self._give_up(error)
            return
        self._trips -= 1
        for number, value, failure in results:
            if failure:
                self._fail([number], failure)
            elif (result := self._pending.pop(number, None)) and not result.done():
                result.set_result(value)
        if self._pending and not self._trips:
            self._send_soon()

    def _give_up(self, error: BaseException | None) -> None:
        self._fail(list(self._pending), _explained(error))
        self._reset()

    def _fail(self, numbers: list[int], failure: BeamRayError) -> None:
        for number in numbers:
            if (result := self._pending.pop(number, None)) and not result.done():
                result.set_exception(failure)


def _failure_of(future: asyncio.Future[Any]) -> BaseException | None:
    return asyncio.CancelledError() if future.cancelled() else future.exception()


def _explained(error: BaseException | None) -> BeamRayError:
    failed_to_start = isinstance(error, ray.exceptions.RayActorError) and error.actor_init_failed
    if failed_to_start or isinstance(error, ray.exceptions.RayTaskError):
        return BeamRayError(str(error))
    return ActorLost("its actor died")
