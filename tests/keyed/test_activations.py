"""What both runtimes promise."""

import asyncio
import itertools
import sys
import threading
from contextlib import aclosing
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from beam_ray.core.errors import InputError
from beam_ray.keyed import AgentConfig, AgentEnvelope, Complete, RunAgent
from examples import hello_world


def events(*pairs):
    return [AgentEnvelope(key, external_event=payload) for key, payload in pairs]


async def echo(ctx):
    return Complete(ctx.single_event)


async def tally(ctx):
    ctx.memory.setdefault("seen", []).append(ctx.single_event)
    ctx.act("notify", {"seq": ctx.seq})
    ctx.act("notify", {"seq": ctx.seq})
    match ctx.single_event:
        case b"raise":
            raise ValueError("no good")
        case b"exit":
            sys.exit(1)
        case b"cancel":
            raise asyncio.CancelledError
        case b"group":
            async with asyncio.TaskGroup() as group:
                group.create_task(asyncio.wait_for(asyncio.Event().wait(), 0))
        case b"stall":
            await asyncio.Event().wait()
        case b"lock":
            ctx.memory["lock"] = threading.Lock()
        case b"forget":
            return None
    await asyncio.sleep(0)
    return Complete(list(ctx.memory["seen"]))


def test_hello_world(runtime, capsys):
    outputs = hello_world.main(runtime)
    assert repr(hello_world.GREETING) in capsys.readouterr().out
    assert (outputs.output, outputs.intents, outputs.errors) == ([hello_world.GREETING], [], [])
    assert [(trace.event_type, trace.name, trace.cached) for trace in outputs.traces] == [
        ("LLM_CALL", "fake-model", False)
    ]


def test_a_failure_commits_nothing_and_does_not_block_its_key(runtime):
    payloads = ["a", "raise", "exit", "cancel", "group", "lock", "forget", "b"]
    stream = events(*(("k", payload) for payload in payloads))
    outputs = RunAgent(tally, AgentConfig(num_actors=1), runtime).run(stream, memory={b"k": {"seen": [b"old"]}})
    assert outputs.output == [[b"old", b"a"], [b"old", b"a", b"b"]]
    assert outputs.memory == {b"k": {"seen": [b"old", b"a", b"b"]}}
    assert [intent.args["seq"] for intent in outputs.intents] == [0, 0, 7, 7]
    assert [error.envelope for error in outputs.errors] == stream[1:-1]
    assert outputs.errors[0].message == "ValueError: no good"
    assert "in tally" in outputs.errors[0].traceback
    assert "memory cannot be committed" in outputs.errors[4].message
    assert "Return Complete" in outputs.errors[5].message
    assert outputs.intents == RunAgent(tally, runtime="local").run(stream, {b"k": {"seen": [b"old"]}}).intents


def test_an_activation_that_runs_out_of_time_fails_alone():
    async def agent(ctx):
        return await (echo if ctx.seq else tally)(ctx)

    outputs = events(("k", "stall"), ("k", "a")) | RunAgent(agent, AgentConfig(timeout=0.05), "local")
    assert [error.reason for error in outputs.errors] == ["timeout"]
    assert (outputs.output, outputs.memory) == ([b"a"], {})


@given(st.lists(st.tuples(st.sampled_from([b"x", b"y", b"z"]), st.sampled_from([b"a", b"b", b"raise"]))), st.data())
def test_any_limits_give_the_result_of_one_event_at_a_time(pairs, data):
    config = AgentConfig(max_concurrency=data.draw(st.integers(1, 4)), max_pending=data.draw(st.integers(1, 8)))
    outputs = RunAgent(tally, config, "local").run(iter(events(*pairs)))
    expected = {}
    for key, payload in pairs:
        if payload != b"raise":
            history = expected.setdefault(key, [])
            history.append([*(history[-1] if history else []), payload])
    assert outputs.by_key == expected
    assert len(outputs.errors) + len(outputs.output) == len(pairs)
    assert len({intent.intent_id for intent in outputs.intents}) == 2 * len(outputs.output)


def test_intent_ids_do_not_depend_on_other_keys_nor_with_an_event_id_on_the_position():
    def ids(*stream):
        return [i.intent_id for i in RunAgent(tally, runtime="local")(stream).intents if i.entity_key == b"k"]

    plain, named = AgentEnvelope(b"k", 5, b"a"), AgentEnvelope(b"k", 5, b"a", event_id="offset-9")
    assert ids(AgentEnvelope(b"other"), plain) == ids(plain)
    assert len(set(ids(plain, plain))) == 4
    assert ids(plain, named)[2:] == ids(named) != ids(plain)


def test_a_slow_key_holds_up_no_other_and_an_endless_source_is_read_only_as_needed(runtime):
    read = 0

    async def endless():
        nonlocal read
        for item in events(("slow", "stall"), ("slow", "a")):
            yield item
        for read in itertools.count(1):
            yield AgentEnvelope(f"key-{read}", external_event="a")

    async def consume():
        agent, keys = RunAgent(tally, AgentConfig(num_actors=1, max_pending=10), runtime), []
        async with aclosing(agent.stream(endless())) as activations:
            async for activation in activations:
                keys.append(activation.entity_key)
                assert read <= len(keys) + 10
                if len(keys) == 100:
                    break
        assert asyncio.all_tasks() == {asyncio.current_task()}
        return keys

    assert b"slow" not in asyncio.run(consume())


def test_a_blocking_iterator_does_not_hold_back_results():
    answered = threading.Event()

    def blocking():
        yield b"k", AgentEnvelope(b"k", external_event=b"a")
        assert answered.wait(60)
        yield b"k", AgentEnvelope(b"k", external_event=b"b")

    def agent(ctx):
        answered.set()
        return Complete(ctx.single_event)

    assert RunAgent(agent, runtime="local").run(blocking()).output == [b"a", b"b"]


def test_what_a_source_gave_before_it_failed_is_finished():
    def failing():
        yield from events(("k", "a"), ("k", "b"))
        raise OSError("the broker left")

    with pytest.raises(OSError, match="broker") as caught:
        RunAgent(echo, runtime="local").run(failing())
    assert caught.value.outputs.output == [b"a", b"b"]


def test_classes_of_a_script_travel_in_memory_and_outputs(ray_cluster):
    @dataclass
    class Total:
        value: int

    async def add(ctx):
        ctx.memory["total"].value += 1
        return Complete(ctx.memory["total"])

    outputs = RunAgent(add, runtime="ray").run(events(("k", ""), ("k", "")), {b"k": {"total": Total(5)}})
    assert outputs.output == [Total(6), Total(7)]


def test_an_agent_that_cannot_be_pickled_is_refused_on_ray(ray_cluster):
    lock = threading.Lock()
    with pytest.raises(InputError, match="the keyed agent cannot be sent"):
        RunAgent(lambda ctx: Complete(lock.locked()), runtime="ray").run([])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: AgentEnvelope(7), "entity_key: expected bytes"),
        (lambda: AgentEnvelope(b"k", b"payload"), "event_time_ms"),
        (lambda: RunAgent("greeter"), "expected a function"),
        (lambda: RunAgent(echo, config={}), "keyed.AgentConfig"),
        (lambda: RunAgent(echo, runtime="beam"), "runtime"),
        (lambda: RunAgent(echo, runtime="local").run(AgentEnvelope(b"k")), "Put it in a list"),
        (lambda: RunAgent(echo, runtime="local").run([b"hello"]), "the source gave bytes"),
        (lambda: RunAgent(echo, runtime="local").run([(b"a", AgentEnvelope(b"b"))]), "under the key"),
        (lambda: RunAgent(echo, runtime="local").run([], memory={"k": {}}), "keys as bytes"),
        (lambda: RunAgent(echo, AgentConfig(lambda: None), "local").run([]), "returned NoneType"),
        (lambda: RunAgent(echo, AgentConfig(teams={"t": 1}), "local").run([]), "teams"),
    ],
)
def test_bad_input(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()
