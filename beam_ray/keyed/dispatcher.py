"""Each key's events in order, keys side by side, and the commit. Nothing here knows of Ray."""

from __future__ import annotations

import asyncio
import pickle
from collections import Counter, deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing

from beam_ray.keyed.calls import Calls, Models
from beam_ray.keyed.config import AgentConfig
from beam_ray.keyed.context import Event, Failure, Staged
from beam_ray.keyed.records import Activation, ActivationError, AgentEnvelope
from beam_ray.keyed.sources import Source, envelopes_of

Execute = Callable[[Event, Calls], Awaitable[Staged | Failure]]


class Dispatcher:
    """One run. `memory` holds what each key has committed, packed."""

    def __init__(self, config: AgentConfig, models: Models, execute: Execute, memory: dict[bytes, bytes]) -> None:
        self.models, self.memory, self._execute, self._width = models, memory, execute, config.max_concurrency
        self._room = asyncio.Semaphore(config.max_pending)
        self._seen: Counter[bytes] = Counter()
        self._backlogs: dict[bytes, deque[AgentEnvelope]] = {}  # only of the keys that are waiting or running
        self._turns: asyncio.Queue[bytes] = asyncio.Queue()  # a key is here once at most, which keeps its order
        self._results: asyncio.Queue[tuple[Activation, bytes | None] | Exception | None] = asyncio.Queue()
        self._latest: dict[bytes, bytes | None] = dict(memory)  # runs ahead of `memory` by what is in `_results`

    async def activations(self, source: Source) -> AsyncGenerator[Activation, None]:
        tasks = [asyncio.create_task(self._work()) for _ in range(self._width)]
        tasks.append(asyncio.create_task(self._read(source)))
        try:
            while result := await self._results.get():
                if isinstance(result, Exception):
                    raise result
                activation, memory = result
                if memory:
                    self.memory[activation.entity_key] = memory
                else:
                    self.memory.pop(activation.entity_key, None)
                self._room.release()
                yield activation
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _read(self, source: Source) -> None:
        """What a source gave before it failed is finished first: it may not give that again."""
        failure = None
        try:
            async with aclosing(envelopes_of(source)) as envelopes:
                await self._room.acquire()
                async for envelope in envelopes:
                    if (key := envelope.entity_key) not in self._backlogs:
                        self._backlogs[key] = deque()
                        self._turns.put_nowait(key)
                    self._backlogs[key].append(envelope)
                    await self._room.acquire()
        except Exception as error:
            failure = error
        await self._turns.join()
        self._results.put_nowait(failure)

    async def _work(self) -> None:
        task = asyncio.current_task()
        try:
            while task and not task.cancelling():  # an activation takes a cancellation for its own failure
                backlog = self._backlogs[key := await self._turns.get()]
                activation = await self._activate(backlog.popleft())
                self._results.put_nowait((activation, self._latest.get(key)))
                if backlog:
                    self._turns.put_nowait(key)  # at the back, so that a busy key starves no other
                else:
                    del self._backlogs[key]
                self._turns.task_done()
        except Exception as error:
            self._results.put_nowait(error)

    async def _activate(self, envelope: AgentEnvelope) -> Activation:
        seq = self._seen[key := envelope.entity_key]
        self._seen[key] += 1
        event = Event(envelope, seq, envelope.identity(seq), self._latest.get(key))
        calls = Calls(self.models, event, stop=self._results.put_nowait)
        try:
            outcome = await self._execute(event, calls)
        finally:
            await calls.close()
        if isinstance(outcome, Staged):
            try:
                output, intents = pickle.loads(outcome.output_and_intents)
            except Exception as error:
                outcome = Failure.of(error)
            else:
                self._latest[key] = outcome.memory
                return Activation(envelope, seq, output, intents, None, calls.traces)
        return Activation(envelope, seq, None, [], ActivationError(key, seq, envelope, *outcome), calls.traces)
