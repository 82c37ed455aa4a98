"""Calls to a real actor."""

import asyncio
import gc
import os
import signal
import subprocess
import sys
import threading

import pytest
import ray

from beam_ray.actors.agent import AgentActor
from beam_ray.actors.channel import IO_BOUND_ACTOR, ActorLost, Channel, ChannelServer
from beam_ray.core.errors import BeamRayError
from beam_ray.utils.loops import run_sync
from tests.waiting import until


def server():
    class Server:
        naps = 0

        async def run(self, function):
            return function()

        async def nap(self):
            self.naps += 1
            try:
                await asyncio.sleep(60)
            finally:
                self.naps -= 1

        async def napping(self):
            return self.naps

    return Server


@pytest.fixture(scope="module")
def actor(ray_cluster):
    yield (actor := AgentActor.remote("server"))
    ray.kill(actor)


def test_first_calls_that_overtake_each_other_are_not_taken_for_a_lost_actor(ray_cluster):
    class Echo:
        async def echo(self, value):
            return value

    async def burst(actor):
        ballast = bytes(2_000_000)  # it travels through the object store, and so arrives late
        channel, calls = Channel(actor, lambda: ballast and Echo()), []
        for number in range(20):
            calls.append(asyncio.ensure_future(channel.call("echo", number)))
            await asyncio.sleep(0)
        return await asyncio.gather(*calls)

    actor = AgentActor.remote("echo")
    assert [run_sync(burst(actor)) for _ in range(10)] == [list(range(20))] * 10


def test_what_cannot_travel_fails_its_own_call_and_no_other(actor):
    channel, lock = Channel(actor, server()), threading.Lock()

    async def calls():
        functions = (lambda: lock, threading.Lock, lambda: 1 / 0, lambda: "fine")
        return await asyncio.gather(*(channel.call("run", function) for function in functions), return_exceptions=True)

    *failures, result = asyncio.run(calls())
    assert result == "fine"
    for failure, cause in zip(failures, ("cannot send", "cannot pickle", "ZeroDivisionError"), strict=True):
        assert type(failure) is BeamRayError
        assert cause in str(failure)


def test_a_loop_that_ends_or_a_channel_that_is_dropped_leaves_nothing_in_the_actor(spy, caplog):
    channel = Channel(spy, server())

    async def leave_one_running():
        nap = asyncio.create_task(channel.call("nap"))
        await asyncio.sleep(0)
        assert await channel.call("napping") >= 1
        return nap

    for _ in range(10):
        asyncio.run(leave_one_running())
        run_sync(Channel(spy, server()).call("napping"))  # its loop goes on, but the channel is dropped
    assert until(lambda: not asyncio.run(channel.call("napping")), 10)
    gc.collect()
    assert until(lambda: not ray.get(spy.count.remote("waiting")), 10)
    assert not caplog.records


def test_a_call_that_is_repeated_after_ray_has_shut_down_starts_no_cluster():
    program = """
import asyncio, beam_ray, ray
from beam_ray.actors.cluster import connected

async def main():
    async def member(state):
        await asyncio.sleep(60)
    config = beam_ray.BEAMConfig(agents=[{"name": "a", "execute_fn": member}], decision_method="direct")
    with connected(num_cpus=1):
        graph = beam_ray.AgentGraph(config, "ray")
        answering = asyncio.create_task(graph.arun({"task": "?"}))
        await graph._runtime().driver.status()
        ray.init = lambda *_, **__: print("a new cluster")
    print(*await asyncio.gather(answering, return_exceptions=True))

asyncio.run(main())
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=120)
    assert printed == "Ray was shut down while a call was on its way.\n"


def test_a_death_loses_the_calls_in_hand_and_none_that_come_later(ray_cluster):
    async def kill_it_twice():
        first = await channel.call("run", os.getpid)
        nap = asyncio.create_task(channel.call("nap"))
        await asyncio.sleep(0)
        assert await channel.call("napping") == 1
        os.kill(first, signal.SIGKILL)
        with pytest.raises(ActorLost):
            await nap
        second = await channel.call("run", os.getpid)
        os.kill(second, signal.SIGKILL)
        async with asyncio.timeout(30):
            while channel._clients.get()._is_open:  # Ray takes a second or two to tell
                await asyncio.sleep(0.02)
        assert await channel.call("run", os.getpid) not in (first, second)

    channel = Channel(actor := AgentActor.remote("server"), server())
    asyncio.run(kill_it_twice())
    ray.kill(actor)


@pytest.fixture(scope="module")
def spy(ray_cluster):
    @ray.remote(**IO_BOUND_ACTOR)
    class Spy(ChannelServer):
        """Counts polls, and can fail one or let it be overtaken, as Ray may."""

        batches = waiting = 0
        fate = overtaken = None

        async def poll(self, message):
            fate, overtaken = (self.fate if message[2] else None), self.overtaken
            self.batches += bool(message[2])
            if message[2]:
                self.fate = self.overtaken = None
            if fate == "fail":
                raise ActorLost("out of reach")
            if fate == "late":
                self.overtaken = asyncio.Event()
                await self.overtaken.wait()
            elif overtaken and message[2]:
                overtaken.set()
            self.waiting += 1
            try:
                return await super().poll(message)
            finally:
                self.waiting -= 1

        async def doom(self, fate):
            self.fate = fate

        async def count(self, name):
            return getattr(self, name)

    yield (actor := Spy.remote("spy"))
    ray.kill(actor)


def test_the_calls_of_a_tick_share_a_ray_call_and_return_as_they_end(spy):
    async def burst():
        before = await spy.count.remote("batches")
        nap = asyncio.create_task(channel.call("nap"))
        assert await asyncio.gather(*(channel.call("napping") for _ in range(100))) == [1] * 100
        assert (await spy.count.remote("batches"), nap.done()) == (before + 1, False)

    channel = Channel(spy, server())
    asyncio.run(burst())
    until(lambda: not ray.get(spy.count.remote("waiting")))


def test_a_cancellation_that_overtakes_its_call_still_stops_it(spy):
    async def cancel_one():
        await channel.call("napping")
        before = await spy.count.remote("batches")
        await spy.doom.remote("late")
        nap = asyncio.create_task(channel.call("nap"))
        while await spy.count.remote("batches") == before:
            pass
        nap.cancel()
        await asyncio.wait([nap])
        await channel.call("napping")
        assert await channel.call("napping") == 0

    channel = Channel(spy, server())
    asyncio.run(cancel_one())


def test_calls_that_were_given_up_do_not_run_on_beside_their_repeats(spy):
    async def lose_touch():
        nap = asyncio.create_task(channel.call("nap"))
        await asyncio.sleep(0)
        assert await channel.call("napping") == 1
        await spy.doom.remote("fail")
        failures = await asyncio.gather(nap, channel.call("napping"), return_exceptions=True)
        assert all(isinstance(failure, ActorLost) for failure in failures)
        assert await channel.call("napping") == 0

    channel = Channel(spy, server())
    asyncio.run(lose_touch())
