"""Actors that die."""

import asyncio
import os
import signal
import time
from collections import Counter, defaultdict
from contextlib import suppress

import pytest

from beam_ray.core.errors import BeamRayError
from beam_ray.keyed import AgentConfig, AgentEnvelope, Complete, LlmRequest, RunAgent, RunAgentOutputs
from tests.endpoint import prompt_of

EVENTS, KEYS = 10_000, 1_000


def die_once(marker):
    if not marker.exists():
        marker.touch()
        os._exit(1)


def test_every_output_comes_once_and_in_order_while_actors_are_killed(ray_cluster, endpoint, tmp_path):
    async def agent(ctx):
        ctx.memory["count"] = ctx.memory.get("count", 0) + 1
        ctx.act("notify")
        reply = await ctx.call_model(LlmRequest(messages=[ctx.single_event.decode()]))
        if ctx.single_event == b"5000":  # whatever the other kills hit, this one follows a reply
            die_once(tmp_path / "died")
        return Complete((int(reply.text), ctx.memory["count"], os.getpid()))

    async def run_and_kill():
        outputs, killed = RunAgentOutputs(), set()
        stream = (AgentEnvelope(f"key-{n % KEYS}", n, str(n)) for n in range(EVENTS))
        async for activation in RunAgent(agent, AgentConfig(endpoint.llm, num_actors=2), "ray").stream(stream):
            outputs.add(activation)
            is_due = len(outputs.output) > 1_000 + 2_500 * len(killed)
            if is_due and (pid := activation.output[2]) not in killed:
                killed.add(pid)
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        return outputs, killed

    endpoint.respond = prompt_of
    outputs, killed = asyncio.run(run_and_kill())
    assert len(killed) == 4
    assert outputs.errors == []
    expected = defaultdict(list)
    for n in range(EVENTS):
        expected[f"key-{n % KEYS}".encode()].append((n, n // KEYS + 1))
    assert {key: [output[:2] for output in found] for key, found in outputs.by_key.items()} == expected
    assert len({intent.intent_id for intent in outputs.intents}) == len(outputs.intents) == EVENTS
    assert Counter(map(prompt_of, endpoint.requests)) == Counter(map(str, range(EVENTS)))
    assert any(trace.cached for trace in outputs.traces)


def test_a_poisonous_event_fails_alone_and_is_paid_for_once(ray_cluster, endpoint):
    async def agent(ctx):
        ctx.memory["count"] = ctx.memory.get("count", 0) + 1
        await ctx.call_model(LlmRequest(messages=["hello"]))
        if ctx.single_event == b"poison":
            os._exit(1)
        await asyncio.sleep(0.05)
        return Complete(ctx.memory["count"])

    stream = [AgentEnvelope(b"0", 0, b"poison"), *(AgentEnvelope(str(n % 10)) for n in range(20))]
    outputs = RunAgent(agent, AgentConfig(endpoint.llm, num_actors=1, max_crashes=1), "ray").run(stream)
    assert [(error.envelope, error.reason) for error in outputs.errors] == [(stream[0], "crash")]
    assert list(outputs.by_key.values()) == [[1, 2]] * 10
    assert endpoint.calls == 21


def test_concurrent_calls_are_replayed_in_any_order_and_one_in_flight_is_joined(ray_cluster, endpoint, tmp_path):
    async def agent(ctx):
        prompts = ["fast", "slow"] if (tmp_path / "died").exists() else ["slow", "fast"]
        calls = {prompt: asyncio.create_task(ctx.call_model(LlmRequest(messages=[prompt]))) for prompt in prompts}
        fast = await calls["fast"]
        die_once(tmp_path / "died")
        (tmp_path / "retried").touch()
        return Complete((fast.text, (await calls["slow"]).text))

    async def respond(body):
        while prompt_of(body) == "slow" and not (tmp_path / "retried").exists():
            await asyncio.sleep(0.02)
        return prompt_of(body)

    endpoint.respond = respond
    outputs = RunAgent(agent, AgentConfig(endpoint.llm), "ray").run([AgentEnvelope(b"k")])
    assert (outputs.output, len(endpoint.requests)) == ([("fast", "slow")], 2)


def test_an_event_that_blocks_its_actor_times_out(ray_cluster, monkeypatch):
    async def agent(ctx):
        time.sleep(600)

    monkeypatch.setattr("beam_ray.actors.keyed.GRACE", 0)
    outputs = RunAgent(agent, AgentConfig(timeout=0.1), "ray").run([AgentEnvelope(b"k")])
    assert [error.reason for error in outputs.errors] == ["timeout"]


def test_actors_that_never_start_stop_the_run(ray_cluster, monkeypatch):
    class Unloadable:
        def __call__(self, ctx):
            return Complete()

        def __reduce__(self):
            return os._exit, (1,)

    monkeypatch.setattr("beam_ray.actors.keyed.FAILED_STARTS", 2)
    with pytest.raises(BeamRayError, match="do not start"):
        RunAgent(Unloadable(), runtime="ray").run([AgentEnvelope(b"k")])
