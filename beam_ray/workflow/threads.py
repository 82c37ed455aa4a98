"""A cached pool of daemon threads for blocking steps, which may have to be abandoned.

An executor will not do. It is joined at exit, so a step that hangs would keep the program alive, and it is bounded, so
a step could use up its time-out in the queue. Nor is an exception raised in the thread: it would not undo the call
that blocks, and could leave a lock held.
"""

from __future__ import annotations

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

IDLE_SECONDS = 30
GRACE_SECONDS = 0.0002  # a step that ends this soon is waited for in place, which is cheaper than waking the loop

Outcome = Future[tuple[Any, BaseException | None]]
Inbox = SimpleQueue[tuple[Callable[[], Any], Outcome]]

_idle: list[Inbox] = []  # of threads with nothing to do
_watchers: contextvars.ContextVar[tuple[list[Outcome], ...]] = contextvars.ContextVar("watchers", default=())

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


@contextmanager
def abandoned_calls() -> Iterator[list[Outcome]]:
    """A list that gets the calls left running within the block, those of nested workflows included."""
    calls: list[Outcome] = []
    token = _watchers.set((*_watchers.get(), calls))
    try:
        yield calls
    finally:
        _watchers.reset(token)


async def in_own_thread(function: Callable[[], Any]) -> Any:
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=[inbox], name="beam-ray step", daemon=True).start()
    outcome: Outcome = Future()
    inbox.put((partial(contextvars.copy_context().run, function), outcome))
    with suppress(TimeoutError):
        outcome.result(GRACE_SECONDS)
    try:
        value, error = outcome.result() if outcome.done() else await asyncio.wrap_future(outcome)
    except asyncio.CancelledError:
        if not outcome.cancel():  # it has begun
            for calls in _watchers.get():
                calls.append(outcome)
        raise
    if error is not None:
        raise error
    return value


def has_failed(call: Outcome) -> bool:
    return call.done() and call.result()[1] is not None


def _serve(inbox: Inbox) -> None:
    while True:
        try:
            _run(*inbox.get(timeout=IDLE_SECONDS))
            _idle.append(inbox)
        except Empty:
            with suppress(ValueError):  # somebody has just taken this thread
                return _idle.remove(inbox)


def _run(function: Callable[[], Any], outcome: Outcome) -> None:
    if outcome.set_running_or_notify_cancel():
        try:
            outcome.set_result((function(), None))
        except BaseException as error:
            outcome.set_result((None, error))
