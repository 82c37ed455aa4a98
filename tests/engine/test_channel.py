"""Calls to a real actor."""

import asyncio
import gc
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import closing

import psutil
import pytest
import ray

from beam_ray.actors import channel as channels
from beam_ray.actors.agent import AgentActor
from beam_ray.actors.channel import ActorLost, Channel, Exchange
from beam_ray.actors.line import Line
from beam_ray.core.errors import BeamRayError, EndpointError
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


def test_a_loop_that_ends_cancels_its_calls_and_no_socket_is_left_behind(actor, caplog):
    channel = Channel(actor, server())

    async def leave_one_running():
        nap = asyncio.create_task(channel.call("nap"))
        await asyncio.sleep(0)
        assert await channel.call("napping") >= 1
        return nap

    process = psutil.Process(asyncio.run(channel.call("run", os.getpid)))
    before = process.num_fds()
    for _ in range(10):
        asyncio.run(leave_one_running())
        run_sync(Channel(actor, server()).call("napping"))  # its loop goes on, but the channel is dropped
        with closing(asyncio.new_event_loop()) as never_wound_down:
            never_wound_down.run_until_complete(channel.call("napping"))
    assert until(lambda: not asyncio.run(channel.call("napping")), 10)
    gc.collect()
    assert until(lambda: process.num_fds() <= before, 10)
    assert not caplog.records


def test_the_calls_of_a_line_that_dropped_do_not_run_on_beside_their_repeats(actor):
    async def drop_it():
        nap = asyncio.create_task(channel.call("nap"))
        await asyncio.sleep(0)
        assert await channel.call("napping") == 1
        channel._callers.get().connection()._line._transport.abort()
        with pytest.raises(ActorLost):
            await nap
        assert await channel.call("napping") == 0

    channel = Channel(actor, server())
    asyncio.run(drop_it())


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


def test_a_death_that_closes_no_socket_is_heard_of_through_ray(ray_cluster):
    """As when a node vanishes. Here another process holds the dead actor's end of the line open."""

    def hand_on_the_line():
        (line,) = [each for each in gc.get_objects() if type(each) is Line]
        held = line._transport.get_extra_info("socket").fileno()
        return os.getpid(), subprocess.Popen(["sleep", "60"], pass_fds=[held], start_new_session=True).pid

    async def kill_it():
        pid, holder = await channel.call("run", hand_on_the_line)
        try:
            nap = asyncio.create_task(channel.call("nap"))
            await channel.call("napping")
            os.kill(pid, signal.SIGKILL)
            with pytest.raises(ActorLost):
                await asyncio.wait_for(nap, 30)
        finally:
            os.kill(holder, signal.SIGKILL)
        assert await channel.call("run", os.getpid) != pid

    channel = Channel(actor := AgentActor.remote("server"), server())
    asyncio.run(kill_it())
    ray.kill(actor)


def test_an_actor_that_lives_but_cannot_be_reached_is_explained(ray_cluster, monkeypatch):
    with socket.socket() as walled:
        walled.bind(("127.0.0.1", 0))  # ours, and not listening
        port = walled.getsockname()[1]

        @ray.remote(num_cpus=0)
        class BehindAFirewall(Exchange):
            async def open(self, *arguments):
                return (await super().open(*arguments))._replace(port=port)

            async def watch(self, invitation):
                await asyncio.sleep(60)

        monkeypatch.setattr(channels, "NEWS_OF_A_DEATH", 0.1)
        with pytest.raises(EndpointError, match=f"port {port}.*firewall.*BEAM_RAY_PORTS"):
            asyncio.run(Channel(actor := BehindAFirewall.remote("walled"), server()).call("napping"))
        ray.kill(actor)
