"""Many small calls to an actor.

A Ray call costs several times our side of a model call. So Ray starts the actor, introduces it, and says when it has
died; the calls travel on a Line, and each result comes back as soon as it is ready.
"""

from __future__ import annotations

import asyncio
import itertools
import traceback
import uuid
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import ray
from ray import cloudpickle

from beam_ray.actors.line import PORTS_VARIABLE, Invitation, Line, dial, invite
from beam_ray.actors.tuning import tune_this_process
from beam_ray.core.errors import BeamRayError, EndpointError
from beam_ray.utils.loops import PerLoop

Recipe = Callable[[], Any]

CANCEL = b""  # in place of a call's method and arguments
NEWS_OF_A_DEATH = 15.0  # seconds within which Ray tells of one

# For actors that wait on the network.
WAITING_ACTOR: dict[str, Any] = {
    "num_cpus": 0,
    "enable_task_events": False,
    "max_restarts": -1,
    "max_concurrency": 100_000,
}


class ActorLost(BeamRayError):
    """The actor died with the call in hand. Ray starts it again."""


class Exchange:
    """The actor's end. A Channel can call any async method of the object that it serves.

    The recipe for that object comes when a channel opens, and not through the constructor. So a restarted actor gets
    it again however large it is, and a failure to build is an ordinary error.
    """

    def __init__(self, name: str) -> None:
        tune_this_process()
        self._name = name
        self._served: Any = None
        self._visits: dict[Invitation, asyncio.Task[None]] = {}
        self._running: dict[tuple[str, Line, int], asyncio.Task[None]] = {}

    def __repr__(self) -> str:
        return self._name

    async def warm_up(self, recipe: Recipe) -> None:
        with suppress(Exception):  # the first call will meet it again, and report it
            self._served = self._served or recipe()

    async def open(self, caller: str, recipe: Recipe) -> Invitation:
        """Calls outlive a caller that dies, so what they paid for is stored. One that comes back has given them up."""
        for (whose, _, _), task in self._running.items():
            if whose == caller:
                task.cancel()
        invitation, visit = await invite(ray.util.get_node_ip_address(), partial(self._hear, caller, recipe))
        self._visits[invitation] = visit
        visit.add_done_callback(lambda _: self._visits.pop(invitation))
        return invitation

    async def watch(self, invitation: Invitation) -> None:
        """Lasts as long as the line does. A node that vanishes closes no socket, but Ray then fails this call."""
        if visit := self._visits.get(invitation):
            await visit

    def _hear(self, caller: str, recipe: Recipe, line: Line, number: int, request: bytes) -> None:
        call = caller, line, number
        if request != CANCEL:
            self._running[call] = task = asyncio.create_task(self._serve(recipe, line, number, request))
            task.add_done_callback(lambda _: self._running.pop(call))
        elif call in self._running:
            self._running[call].cancel()

    async def _serve(self, recipe: Recipe, line: Line, number: int, request: bytes) -> None:
        outcome: tuple[Any, BeamRayError | None]
        try:
            try:
                self._served = self._served or recipe()
                method, arguments = cloudpickle.loads(request)
                outcome = await getattr(self._served, method)(*arguments), None
            except BeamRayError as error:
                outcome = None, error
            line.send(number, cloudpickle.dumps(outcome))
        except Exception:  # it might not survive pickling
            line.send(number, cloudpickle.dumps((None, BeamRayError(traceback.format_exc()))))


class Channel:
    """The caller's end, for any event loop. Cancelling a call cancels it in the actor."""

    def __init__(self, actor: Any, recipe: Recipe) -> None:
        self._callers = PerLoop(partial(_Caller, actor, recipe), _Caller.hang_up)

    async def call(self, method: str, *arguments: Any) -> Any:
        try:
            request = cloudpickle.dumps((method, arguments))
        except Exception as error:
            raise BeamRayError(f"cannot send a call to Ray: {error}") from None
        result = await self._callers.get().connection().ask(request)
        try:
            value, failure = cloudpickle.loads(result)
        except Exception as error:
            raise BeamRayError(f"cannot read a result from Ray: {error!r}") from None
        if failure:
            raise failure
        return value


class _Caller:
    """One event loop's connections, one after another."""

    def __init__(self, actor: Any, recipe: Recipe) -> None:
        self._connect = partial(_Connection, actor, uuid.uuid4().hex, recipe)
        self._connection = self._connect()

    def connection(self) -> _Connection:
        if self._connection.abandoned.done():
            self._connection = self._connect()
        return self._connection

    async def hang_up(self) -> None:
        self._connection.end(ActorLost("its channel was closed"))
        await asyncio.sleep(0)  # the line closes in the next tick, and the loop may be about to stop


class _Connection:
    """One line to one life of the actor, and the calls that wait on it."""

    def __init__(self, actor: Any, caller: str, recipe: Recipe) -> None:
        self._numbers = itertools.count()
        self._pending: dict[int, asyncio.Future[bytes]] = {}
        self._failure: BeamRayError | None = None
        self.abandoned: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._opening = asyncio.create_task(self._open(actor, caller, recipe))

    async def ask(self, request: bytes) -> bytes:
        if not self._opening.done():
            await asyncio.wait([self._opening])
        if self._failure:
            raise self._failure
        self._pending[number := next(self._numbers)] = result = asyncio.get_running_loop().create_future()
        self._line.send(number, request)
        try:
            return await result
        except asyncio.CancelledError:
            self._line.send(number, CANCEL)
            raise
        finally:
            del self._pending[number]

    def end(self, failure: BeamRayError | None = None) -> None:
        if not self._failure:
            self._failure = failure or ActorLost("its actor died")
            self.abandoned.set_result(None)
            self._opening.cancel()
            for result in self._pending.values():
                if not result.done():
                    result.set_exception(self._failure)

    async def _open(self, actor: Any, caller: str, recipe: Recipe) -> None:
        try:
            patient_open = actor.open.options(max_task_retries=-1)  # it waits out a restart
            invitation = await _remote(patient_open, caller, recipe)
            _remote(actor.watch, invitation).future().add_done_callback(partial(_end_from_afar, weakref.ref(self)))
            self._line = await self._dial(invitation)
            self._line.ended.add_done_callback(lambda _: self.end())
        except Exception as error:
            self.end(_explained(error))
        except asyncio.CancelledError:
            self.end(ActorLost("its channel was closed"))
            raise

    async def _dial(self, invitation: Invitation) -> Line:
        try:
            return await dial(invitation, self._hear, self.abandoned)
        except OSError as error:
            await asyncio.sleep(NEWS_OF_A_DEATH)  # which would explain it, and end this wait
            raise EndpointError(
                f"cannot reach an actor at {invitation.host}, port {invitation.port}: {error}. If a firewall stands "
                f"between the nodes, open a range of ports in it, and name that range in {PORTS_VARIABLE} on each node."
            ) from None

    def _hear(self, _: Line, number: int, body: bytes) -> None:
        if (result := self._pending.get(number)) and not result.done():
            result.set_result(body)


def _remote(method: Any, *arguments: Any) -> Any:
    if not ray.is_initialized():  # Ray would start a new cluster for the call, with none of our safe settings
        raise BeamRayError("Ray was shut down while a call was on its way.")
    return method.remote(*arguments)


def _end_from_afar(held: weakref.ref[_Connection], _: object) -> None:
    """Runs on one of Ray's threads. The loop may have closed, and then nothing here may keep its socket open."""
    if connection := held():
        with suppress(RuntimeError):
            connection.abandoned.get_loop().call_soon_threadsafe(connection.end)


def _explained(error: Exception) -> BeamRayError:
    if isinstance(error, ray.exceptions.RayTaskError):
        return error.cause if isinstance(error.cause, BeamRayError) else BeamRayError(str(error))
    if isinstance(error, BeamRayError):
        return error
    failed_to_start = isinstance(error, ray.exceptions.RayActorError) and error.actor_init_failed
    if isinstance(error, ray.exceptions.RayError) and not failed_to_start:
        return ActorLost("its actor died")
    return BeamRayError(str(error))
