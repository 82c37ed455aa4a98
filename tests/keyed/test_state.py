"""Memory, position and intents commit together, and outlive the process."""

import asyncio
import json
import pickle
import shutil
import sqlite3
import subprocess
import sys
from contextlib import aclosing, closing, contextmanager
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from beam_ray.core.errors import BeamRayError, EndpointError, InputError
from beam_ray.keyed import AgentConfig, AgentEnvelope, Complete, LlmRequest, RunAgent
from tests.endpoint import error, prompt_of
from tests.keyed import v1_program, vouchers
from tests.waiting import until

V1 = Path(__file__).parents[1] / "formats" / "v1"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "replies.sqlite"


def tickets(count, with_ids=False):
    return [["ana", n, f"event {n}", f"offset-{n}" if with_ids else None] for n in range(count)]


@contextmanager
def killed_after(acknowledged, events, endpoint, store):
    command = [sys.executable, vouchers.__file__, endpoint.url, store, json.dumps(events)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as consumer:
        try:
            yield [json.loads(consumer.stdout.readline()) for _ in range(acknowledged)]
        finally:
            consumer.kill()


def resume(events, endpoint, store, runtime="local", **options):
    agent = RunAgent(vouchers.vouchers, AgentConfig(endpoint.llm, store=store, num_actors=1), runtime)
    return agent.run([AgentEnvelope(*fields) for fields in events], **options)


def ids(outputs):
    return [intent.intent_id for intent in outputs.intents]


@pytest.mark.parametrize("with_ids", [True, False])
def test_acknowledged_events_are_remembered_after_sigkill(endpoint, store, with_ids):
    async def respond(body):
        await asyncio.sleep(600 * (len(endpoint.requests) == 3))
        return "noted"

    endpoint.respond, events = respond, tickets(3, with_ids)
    with killed_after(2, events, endpoint, store):
        until(lambda: len(endpoint.requests) == 3)
    outputs = resume(events[2:], endpoint, store)
    assert (outputs.output, outputs.memory) == ([3], {b"ana": {"count": 3}})
    assert ids(outputs) == ids(resume(events, endpoint, None)) != []


def test_resending_everything_after_a_failure_and_sigkill_issues_no_second_voucher(endpoint, store, runtime):
    endpoint.respond = lambda body: error(400, "maximum context length") if "event 1" in prompt_of(body) else "noted"
    with killed_after(4, events := tickets(4, with_ids=runtime == "ray"), endpoint, store) as before:
        assert [output for output, _ in before] == [1, None, 2, 3]
    endpoint.respond, endpoint.requests = lambda body: "noted", []
    outputs = resume(events, endpoint, store, runtime)
    assert ids(outputs) == before[3][1] != []
    assert [prompt_of(body) for body in endpoint.requests] == ["event 1, ticket 4"]
    assert (outputs.output, outputs.memory) == ([1, 4, 2, 3], {b"ana": {"count": 4}})


def refund(ctx):
    ctx.memory["refunds"] = ctx.memory.get("refunds", 0) + 1
    ctx.act("refund")
    return Complete(ctx.memory["refunds"])


@pytest.mark.parametrize(
    ("carry", "has_store"),
    [(lambda memory: pickle.loads(pickle.dumps(memory)), False), (lambda memory: memory, True), (dict, False)],
    ids=["pickled", "with a store", "as a plain dict"],
)
def test_identical_events_of_chained_runs_have_their_own_intent_ids(carry, has_store, store):
    agent = RunAgent(refund, AgentConfig(store=store if has_store else None), "local")
    runs = [agent.run([AgentEnvelope("ana")])]
    for _ in range(2):
        runs.append(agent.run([AgentEnvelope("ana")], memory=carry(runs[-1].memory)))
    assert [outputs.output for outputs in runs] == [[1], [2], [3]]
    assert len({ids(outputs)[0] for outputs in runs}) == 3
    assert ids(agent.run([AgentEnvelope("ana")], memory=carry(runs[0].memory))) == ids(runs[1])


def test_the_position_is_carried_for_a_key_without_memory_and_through_a_run_that_does_not_see_it():
    agent = RunAgent(lambda ctx: Complete(ctx.act("refund").intent_id), runtime="local")
    first = agent.run([AgentEnvelope("ana")])
    later = agent.run([AgentEnvelope("ana")], memory=agent.run([AgentEnvelope("bo")], memory=first.memory).memory)
    assert first.output + later.output == agent.run([AgentEnvelope("ana")] * 2).output


def test_a_redelivered_event_is_replayed_and_not_counted_twice(store):
    async def consume():
        agent = RunAgent(refund, AgentConfig(store=store), "local")
        return [each async for each in agent.stream([AgentEnvelope("ana", event_id=n) for n in (1, 2, 1, 3)])]

    found = asyncio.run(consume())
    assert [(each.seq, each.output, each.replayed) for each in found] == [
        (0, 1, False),
        (1, 2, False),
        (0, 1, True),
        (2, 3, False),
    ]
    assert found[2].intents == found[0].intents


def test_given_memory_replaces_the_stored_one_unless_a_restart_gives_it_again(store):
    agent, events = RunAgent(refund, AgentConfig(store=store), "local"), [AgentEnvelope("ana", n) for n in range(5)]
    first = agent.run(events[:1], memory={b"ana": {"refunds": 10}})
    second = agent.run(events[1:2], memory={b"ana": {"refunds": 10}})
    third = agent.run(events[2:3], memory=first.memory)
    third.memory[b"ana"]["refunds"] += 7
    fourth = agent.run(events[3:4], memory=third.memory)
    fifth = agent.run(events[4:], memory={b"ana": {"refunds": 0}})
    assert [outputs.output for outputs in (first, second, third, fourth, fifth)] == [[11], [12], [13], [21], [1]]


@settings(max_examples=20)
@given(st.lists(st.sampled_from("ab"), min_size=1, max_size=6), st.booleans(), st.data())
def test_wherever_a_stream_stops_and_resumes_the_result_is_that_of_one_run(tmp_path_factory, keys, with_ids, data):
    events = [AgentEnvelope(key, n, event_id=n if with_ids else None) for n, key in enumerate(keys)]
    agent = RunAgent(refund, AgentConfig(store=tmp_path_factory.mktemp("run") / "store", max_concurrency=2), "local")
    results = {}

    async def consume(events, count):
        async with aclosing(agent.stream(events)) as activations:
            for _ in range(count):
                each = await anext(activations)
                assert results.setdefault(each.envelope, each[1:4]) == each[1:4]

    asyncio.run(consume(events, data.draw(st.integers(1, len(events)))))
    rewound = events[data.draw(st.integers(0, len(events))) :]
    resent = [event for event in events if event not in results or event in rewound]
    asyncio.run(consume(resent, len(resent)))
    whole = RunAgent(refund, runtime="local").run(events)
    assert {intent for _, _, intents in results.values() for intent in intents} == set(whole.intents)
    assert agent.run([]).memory == whole.memory


def test_nothing_commits_once_the_run_is_stopping(endpoint, store):
    async def stubborn(ctx):
        try:
            return Complete((await ctx.call_model(LlmRequest(messages=["hello"]))).text)
        except BaseException:
            return Complete("no model")

    agent = RunAgent(stubborn, AgentConfig(endpoint.llm, store=store), "local")
    endpoint.respond = lambda body: error(401, "bad key")
    with pytest.raises(EndpointError):
        agent.run([AgentEnvelope("ana")])
    endpoint.respond = lambda body: "noted"
    assert agent.run([AgentEnvelope("ana")]).output == ["noted"]


def test_a_commit_that_cannot_be_written_stops_the_run_and_leaves_no_part_of_itself(store):
    agent, events = RunAgent(refund, AgentConfig(store=store), "local"), [AgentEnvelope("ana", n) for n in range(2)]
    agent.run(events[:1])
    with closing(sqlite3.connect(f"{store}.state")) as db:  # the result is written, and then the memory is refused
        db.execute("CREATE TRIGGER disk BEFORE INSERT ON keys BEGIN SELECT RAISE(ABORT, 'disk full'); END")
    with pytest.raises(BeamRayError, match="disk full") as caught:
        agent.run(events[1:])
    assert (caught.value.outputs.intents, caught.value.outputs.memory) == ([], {})
    with closing(sqlite3.connect(f"{store}.state")) as db:
        db.execute("DROP TRIGGER disk")
    outputs = agent.run(events)
    assert (outputs.output, outputs.memory) == ([1, 2], {b"ana": {"refunds": 2}})


def test_a_state_of_a_later_version_or_without_its_store_is_refused(store):
    agent = RunAgent(refund, AgentConfig(store=store), "local")
    agent.run([AgentEnvelope("ana")])
    with closing(sqlite3.connect(f"{store}.state")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match=r"version 99.*Upgrade"):
        agent.run([])
    store.unlink()
    with pytest.raises(InputError, match="is gone"):
        agent.run([])


def test_a_store_from_before_the_state_file_gives_its_replies_and_its_bill(tmp_path):
    spent = 654  # as the budget, so that any reply which is not found fails, and no request leaves
    first, second = v1_program.two_runs(shutil.copy(V1 / "keyed.sqlite", tmp_path), budget_tokens=spent)
    assert first.errors + second.errors == []
    assert first.output + second.output == [[f"reply {5 * event + n}" for n in (0, 2, 4)] for event in range(4)]
    assert second.spent.tokens == spent
    assert ids(first) == ["34997868e91afcbe1edf99a097e4e9df", "4a506a788c4d87e61b1250b4330aee36"]


def test_a_state_file_of_version_1_opens(store):
    store.touch()
    shutil.copy(V1 / "commits.sqlite.state", f"{store}.state")
    events = [AgentEnvelope("ana", event_id="offset-1"), AgentEnvelope("ana", 2)]
    outputs = RunAgent(refund, AgentConfig(store=store), "local").run(events, {b"ana": {"refunds": 10}})
    assert (outputs.output, outputs.memory, len(set(ids(outputs)))) == ([12, 13], {b"ana": {"refunds": 13}}, 2)
