"""One copy of a local model, and the queue of orders for it."""

from __future__ import annotations

import asyncio
from collections import deque
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from threading import Lock
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from beam_ray.core.errors import BeamRayError, CallFailed, EndpointError, TryAgain
from beam_ray.core.messages import Reply
from beam_ray.models.local_order import Checkpoint, Order

if TYPE_CHECKING:
    from beam_ray.models.local_batch import Batch, Row
    from beam_ray.models.local_model import Model

BATCH_SIZE = 64
TOKENS_READ_AT_ONCE = 4096  # padding included; it bounds the memory for new prompts, and the pause for running replies

_servers: WeakValueDictionary[Checkpoint, Server] = WeakValueDictionary()
_one_at_a_time = Lock()  # transformers is safe neither to import nor to load models from two threads


def server_for(checkpoint: Checkpoint) -> Server:
    """This process's copy. Its memory is freed with the last agent that uses it."""
    return _servers.setdefault(checkpoint, Server(checkpoint))


class Server:
    """Writes many replies at once, a token of each per step. An order joins at the next step, and leaves when done.

    All of torch, its import too, stays on one thread, so the callers' event loops are never blocked.
    """

    def __init__(self, checkpoint: Checkpoint, gpu: int = 0, threads: int | None = None) -> None:
        self._checkpoint, self._gpu, self._threads = checkpoint, gpu, threads
        self.model: Model | None = None
        self._room = BATCH_SIZE
        self._orders: deque[tuple[Order, Future[Reply]]] = deque()
        self._waiting: deque[Row] = deque()
        self._running: dict[Row, Future[Reply]] = {}  # the waiting rows too
        self._batches: list[Batch] = []  # one, unless the model's caches cannot be joined
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="beam-ray model")

    async def reply(self, order: Order) -> Reply:
        result: Future[Reply] = Future()
        self._orders.append((order, result))
        self._thread.submit(self._work)
        return await asyncio.wrap_future(result)

    def _work(self) -> None:
        while self._orders or self._running:
            try:
                self.model = self.model or self._load()
            except Exception as error:
                failure = EndpointError(f"local:{self._checkpoint.name} cannot be loaded: {_gist(error)}")
                while self._orders:
                    _settle(self._orders.popleft()[1], failure)
                return
            try:
                self._step(self.model)
            except Exception as error:
                self._give_up(error)

    def _load(self) -> Model:
        with _one_at_a_time:
            from beam_ray.models.local_model import Model

            return Model(self._checkpoint, self._gpu, self._threads)

    def _step(self, model: Model) -> None:
        self._take_orders(model)
        for batch in self._batches:
            batch.step()
        if newcomers := self._newcomers():
            batch = model.start(newcomers)
            if not (self._batches and self._batches[0].absorb(batch)):
                self._batches.append(batch)
        for batch in self._batches:
            for row in batch.rows:
                if reply := model.reply(row):
                    _settle(self._running[row], reply)
                if self._running[row].done():  # or cancelled
                    del self._running[row]
            batch.keep(self._running)
        self._batches = [batch for batch in self._batches if batch.rows]

    def _take_orders(self, model: Model) -> None:
        while self._orders:
            order, result = self._orders.popleft()
            try:
                self._waiting.append(row := model.row(order))
                self._running[row] = result
            except Exception as error:  # it fails alone
                _settle(result, error if isinstance(error, CallFailed) else CallFailed(_gist(error)))

    def _newcomers(self) -> list[Row]:
        rows: list[Row] = []
        room, longest = self._room - sum(len(batch.rows) for batch in self._batches), 0
        while self._waiting and len(rows) < room:
            longest = max(longest, len(self._waiting[0].prompt))
            if rows and longest * (len(rows) + 1) > TOKENS_READ_AT_ONCE:
                break
            if self._running[row := self._waiting.popleft()].cancelled():
                del self._running[row]
            else:
                rows.append(row)
        return rows

    def _give_up(self, error: Exception) -> None:
        """A step failed, and took the rows in hand with it. After a lack of memory they come again, fewer at a time."""
        lost, self._batches = self._running.keys() - set(self._waiting), []
        crowded = len(lost) > 1 and any(words in str(error) for words in ("out of memory", "can't allocate memory"))
        if crowded:
            self._room = len(lost) // 2
        for row in lost:
            billed = len(row.prompt), len(row.written)
            _settle(self._running.pop(row), (TryAgain if crowded else CallFailed)(_gist(error), billed))


def _settle(result: Future[Reply], outcome: Reply | BeamRayError) -> None:
    with suppress(InvalidStateError):  # the caller has gone
        if isinstance(outcome, Reply):
            result.set_result(outcome)
        else:
            result.set_exception(outcome)


def _gist(error: Exception) -> str:
    text = " ".join(str(error).split())[:400]
    return text if isinstance(error, BeamRayError) else f"{type(error).__name__}: {text}"
