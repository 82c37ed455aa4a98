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
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

IDLE_SECONDS = 30
GRACE_SECONDS = 0.0002  # a step that ends this soon is waited for in place, which is cheaper than waking the loop


class _Call:
    def __init__(self, function: Callable[[], Any]) -> None:
        self._function, self._context = function, contextvars.copy_context()
        self._value: Any = None
        self._error: BaseException | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._unfinished, self._ending = threading.Lock(), threading.Lock()
        self._unfinished.acquire()
        self._is_running = True

    def run(self) -> bool:
        """Whether it ended without an interrupt. After one, the thread is not used again."""
        try:
            self._value = self._context.run(self._function)
        except BaseException as error:
            self._error = error
        with self._ending:
            was_running, self._is_running = self._is_running, False
        return was_running

    def announce(self) -> None:
        self._unfinished.release()
        if waiter := self._waiter:
            with suppress(RuntimeError):  # the loop has closed since
                waiter.get_loop().call_soon_threadsafe(lambda: None if waiter.done() else waiter.set_result(None))

    def interrupt(self, thread: threading.Thread) -> None:
        """SystemExit is raised at the thread's next line of Python, passes `except Exception`, and ends it quietly."""
        with self._ending:  # so that it cannot hit the thread's next call
            if self._is_running and thread.ident:
                self._is_running = False
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident), ctypes.py_object(SystemExit))

    async def result(self) -> Any:
        if not self._unfinished.acquire(timeout=GRACE_SECONDS):
            self._waiter = asyncio.get_running_loop().create_future()
            if self._unfinished.locked():  # or else it was announced before there was a waiter to tell
                await self._waiter
        if self._error is not None:
            raise self._error
        return self._value


_idle: list[tuple[threading.Thread, SimpleQueue[_Call]]] = []  # threads that have nothing to do, and their inboxes

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


async def in_own_thread(function: Callable[[], Any]) -> Any:
    try:
        thread, inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        thread = threading.Thread(target=_serve, args=[inbox], name="beam-ray step", daemon=True)
        thread.start()
    inbox.put(call := _Call(function))
    try:
        return await call.result()
    except asyncio.CancelledError:
        call.interrupt(thread)
        raise


def _serve(inbox: SimpleQueue[_Call]) -> None:
    me = threading.current_thread(), inbox
    while True:
        try:
            call = inbox.get(timeout=IDLE_SECONDS)
        except Empty:
            with suppress(ValueError):  # somebody has just taken this thread
                _idle.remove(me)
                return
        else:
            if not call.run():
                return
            _idle.append(me)
            call.announce()
            del call  # an idle thread should not keep a step's values alive
