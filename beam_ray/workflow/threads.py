"""A cached pool of daemon threads for blocking steps, which are cancelled by an asynchronous exception.

An executor will not do. It is joined at exit, so a step that hangs would keep the program alive, and it is bounded, so
a step could use up its time-out in the queue.
"""

from __future__ import annotations

import asyncio
import contextvars
import ctypes
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

IDLE_SECONDS = 30
GRACE_SECONDS = 0.0002  # a step that ends this soon is waited for in place, which is cheaper than waking the loop


WorkItem = tuple[Callable[[], Any], Future[tuple[Any, BaseException | None]]]

_idle: list[tuple[threading.Thread, SimpleQueue[WorkItem | None]]] = []  # threads with nothing to do, and their inboxes

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


async def in_own_thread(function: Callable[[], Any]) -> Any:
    """Only its caller puts a thread back, so an interrupt cannot hit the thread's next call."""
    try:
        thread, inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        thread = threading.Thread(target=_serve, args=[inbox], name="beam-ray step", daemon=True)
        thread.start()
    outcome: Future[tuple[Any, BaseException | None]] = Future()
    inbox.put((partial(contextvars.copy_context().run, function), outcome))
    with suppress(TimeoutError):
        outcome.result(GRACE_SECONDS)
    try:
        value, error = outcome.result() if outcome.done() else await asyncio.wrap_future(outcome)
    except asyncio.CancelledError:
        # SystemExit is raised at the thread's next line of Python, passes `except Exception`, and ends it quietly.
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit))
        inbox.put(None)
        raise
    _idle.append((thread, inbox))
    if error is not None:
        raise error
    return value


def _serve(inbox: SimpleQueue[WorkItem | None]) -> None:
    while True:
        try:
            if not (call := inbox.get(timeout=IDLE_SECONDS)):
                return
            _run(*call)
            del call  # an idle thread should not keep a step's values alive
        except Empty:
            with suppress(ValueError):  # somebody has just taken this thread
                return _idle.remove((threading.current_thread(), inbox))


def _run(function: Callable[[], Any], outcome: Future[tuple[Any, BaseException | None]]) -> None:
    if outcome.set_running_or_notify_cancel():
        try:
            outcome.set_result((function(), None))
        except BaseException as error:
            outcome.set_result((None, error))
