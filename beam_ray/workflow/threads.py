"""Threads for blocking steps that may have to be abandoned.

An executor will not do. It is joined at exit, so a step that hangs would keep the program alive, and it is bounded, so
a step could use up its time-out in the queue.
"""

from __future__ import annotations

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

IDLE_SECONDS = 30

_Job = tuple[contextvars.Context, Callable[[], Any], asyncio.Future[tuple[Any, BaseException | None]]]
_idle: list[SimpleQueue[_Job]] = []  # the inboxes of threads that have nothing to do

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


async def in_own_thread(function: Callable[[], Any]) -> Any:
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=[inbox], name="beam-ray step", daemon=True).start()
    inbox.put((contextvars.copy_context(), function, outcome := asyncio.get_running_loop().create_future()))
    value, error = await outcome
    if error is not None:
        raise error
    return value


def _serve(inbox: SimpleQueue[_Job]) -> None:
    while True:
        try:
            _do(inbox, *inbox.get(timeout=IDLE_SECONDS))
        except Empty:
            with suppress(ValueError):  # somebody has just taken this inbox
                _idle.remove(inbox)
                return


def _do(inbox: SimpleQueue[_Job], context: contextvars.Context, function: Callable[[], Any], outcome: Any) -> None:
    value, error = None, None
    try:
        value = context.run(function)
    except BaseException as failure:
        error = failure
    _idle.append(inbox)
    with suppress(RuntimeError):  # the loop has closed since
        outcome.get_loop().call_soon_threadsafe(lambda: outcome.done() or outcome.set_result((value, error)))
