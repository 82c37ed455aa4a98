"""Threads for blocking steps that may have to be abandoned.

An executor will not do. It is joined at exit, so a step that hangs would keep the program alive, and it is bounded, so
a step could use up its time-out in the queue.
"""

from __future__ import annotations

import asyncio
import contextvars
import os
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

IDLE_SECONDS = 30
GRACE_SECONDS = 0.0002  # a step that ends this soon is waited for in place, which is cheaper than waking the loop


class _Job:
    def __init__(self, function: Callable[[], Any]) -> None:
        self._function, self._context = function, contextvars.copy_context()
        self._value: Any = None
        self._error: BaseException | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def run(self) -> None:
        try:
            self._value = self._context.run(self._function)
        except BaseException as error:
            self._error = error

    def announce(self) -> None:
        self._unfinished.release()
        if waiter := self._waiter:
            with suppress(RuntimeError):  # the loop has closed since
                waiter.get_loop().call_soon_threadsafe(lambda: None if waiter.done() else waiter.set_result(None))

    async def result(self) -> Any:
        if not self._unfinished.acquire(timeout=GRACE_SECONDS):
            self._waiter = asyncio.get_running_loop().create_future()
            if self._unfinished.locked():  # or else it was announced before there was a waiter to tell
                await self._waiter
        if self._error is not None:
            raise self._error
        return self._value


_idle: list[SimpleQueue[_Job]] = []  # the inboxes of threads that have nothing to do

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def in_own_thread(function: Callable[[], Any]) -> Awaitable[Any]:
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=[inbox], name="beam-ray step", daemon=True).start()
    inbox.put(job := _Job(function))
    return job.result()


def _serve(inbox: SimpleQueue[_Job]) -> None:
    while True:
        try:
            job = inbox.get(timeout=IDLE_SECONDS)
        except Empty:
            with suppress(ValueError):  # somebody has just taken this inbox
                _idle.remove(inbox)
                return
        else:
            job.run()
            _idle.append(inbox)
            job.announce()
            del job  # an idle thread should not keep a step's values alive
