"""The circuit breaker, against a real server. Time runs a hundred times as fast."""

import asyncio
import re
import time

import pytest

import beam_ray
from beam_ray import AgentGraph, AgentNode, BEAMConfig, CallFailed, EndpointError, TryAgain
from beam_ray.cli import terminal
from beam_ray.core.errors import Outage
from beam_ray.core.plan import Call, Plan
from beam_ray.core.trace import Job
from beam_ray.models import guarded, retried
from beam_ray.models.ledger import Budget
from beam_ray.models.model import Context
from beam_ray.models.stack import Stack
from beam_ray.programs.team.team import Team
from beam_ray.search.driver import Driver
from tests.endpoint import Endpoint, error, prompt_of

SPEED = 100


@pytest.fixture(autouse=True)
def fast_time(monkeypatch):
    for module, name in (retried, "INITIAL_BACKOFF"), (retried, "MAX_BACKOFF"), (guarded, "MAX_OUTAGE"):
        monkeypatch.setattr(module, name, getattr(module, name) / SPEED)


@pytest.fixture
def faster_time(monkeypatch):
    for module, name in (retried, "INITIAL_BACKOFF"), (retried, "MAX_BACKOFF"), (guarded, "MAX_OUTAGE"):
        monkeypatch.setattr(module, name, getattr(module, name) / 5)


@pytest.fixture
def run(endpoint, tmp_path):
    def run(rows=2000, models="m", progress=None, **llm):
        agents = [{"name": model, "llm": model} for model in models]
        team = BEAMConfig(
            llm=endpoint.llm(**llm), agents=agents, topology="star", decision_method="majority", scorer="number"
        )
        data = [{"task": f"row {n}"} for n in range(rows)]
        return beam_ray.run(team, data, tmp_path / "out.jsonl", runtime="local", progress=progress)

    return run


def row(body):
    return int(re.search(r"row (\d+)", prompt_of(body))[1])


FAULTS = {
    "503": (lambda endpoint, body: error(503, "down"), "HTTP 503: down. Check the endpoint"),
    "dropped": (lambda endpoint, body: Endpoint.DROP, "connection broke"),
    "429": (lambda endpoint, body: error(429, "slow down"), "Check the account's rate limits"),
    "503 for a day": (lambda endpoint, body: error(503, "wait", **{"Retry-After": "86400"}), "wait of 86,400 s"),
    "empty": (lambda endpoint, body: endpoint.completion(body, ""), "reply was empty"),
    "cut": (lambda endpoint, body: endpoint.completion(body, "<think>Hm", "length"), "Raise llm.max_tokens"),
}


@pytest.mark.parametrize(
    ("fault", "models", "healthy_calls"),
    [*((fault, "abc", 0) for fault in FAULTS), ("503", "m", 100), ("cut", "m", 100)],
)
def test_lasting_failures_stop_a_run_within_200_calls(endpoint, run, faster_time, fault, models, healthy_calls):
    fail, advice = FAULTS[fault]
    endpoint.respond = lambda body: "4" if len(endpoint.requests) <= healthy_calls else fail(endpoint, body)
    with pytest.raises(EndpointError, match=f"{advice}.*same command"):
        run(models=models)
    assert len(endpoint.requests) - healthy_calls <= 200


@pytest.mark.parametrize("fault", ["503", "cut"])
def test_one_models_failures_are_not_hidden_by_anothers_replies(endpoint, run, faster_time, fault):
    endpoint.respond = lambda body: FAULTS[fault][0](endpoint, body) if body["model"] == "b" else "4"
    with pytest.raises(EndpointError, match="The last error: b: "):
        run(models="ab")
    assert sum(body["model"] == "b" for body in endpoint.requests) <= 200


@pytest.mark.parametrize(("rows", "first_error"), [(300, 0), (300, 100), (10, 10)])
def test_two_minutes_of_503_lose_no_row(endpoint, run, rows, first_error):
    began, shown = [], []

    def respond(body):
        if len(endpoint.requests) >= first_error:
            began.append(time.monotonic())
        return error(503, "down") if began and began[-1] - began[0] < 120 / SPEED else "4"

    endpoint.respond = respond
    assert run(rows, progress=shown.append).failed == 0
    assert endpoint.calls <= rows + 1  # a canary may be the first to find it back
    assert any("503" in progress.outage for progress in shown)


@pytest.mark.parametrize(
    ("fault", "is_hard"),
    [("cut", lambda n: n % 10 < 3), ("cut", lambda n: n >= 420), ("503", lambda n: n % 10 < 1)],
    ids=["scattered", "in a series", "rows that crash the server"],
)
def test_hard_rows_fail_alone_also_when_they_are_all_that_is_left(endpoint, run, faster_time, fault, is_hard):
    endpoint.respond = lambda body: FAULTS[fault][0](endpoint, body) if is_hard(row(body)) else "4"
    hard = sum(map(is_hard, range(600)))
    assert [run(600).failed for _ in range(2)] == [hard, hard]
    assert sum(not is_hard(row(body)) for body in endpoint.requests) <= 600 - hard + 20  # the canaries


def test_failed_rows_are_shown_in_the_progress(endpoint, run, capsys):
    shown = []

    async def respond(body):
        while row(body) == 9 and not any(progress.failed == 3 for progress in shown):
            await asyncio.sleep(0.01)
        return error(400, "no") if row(body) < 3 else "4"

    endpoint.respond = respond
    run(10, progress=shown.append)
    with terminal.progress_display() as show:
        show(shown[-1])
    assert "3 rows failed" in capsys.readouterr().err


def test_a_function_is_stopped_only_if_it_has_never_worked(tmp_path):
    def run(works):
        team = BEAMConfig(
            agents=[{"name": "f", "execute_fn": lambda state: [4][state["n"] >= works]}], decision_method="direct"
        )
        rows = [{"task": f"q{n}", "n": n} for n in range(400)]
        return beam_ray.run(team, rows, tmp_path / "out.jsonl", runtime="local")

    with pytest.raises(EndpointError, match="f: IndexError"):
        run(works=0)
    assert [run(works=5).failed for _ in range(2)] == [395, 395]


def test_a_function_that_crashes_under_a_lean_plan_trips_nothing():
    def last(state):
        return state["context"].split()[-1]

    agents = [{"name": "first", "execute_fn": lambda state: "4"}, {"name": "last", "execute_fn": last}]
    team = Team.build(BEAMConfig(agents=agents, topology="chain", decision_method="direct"))
    driver, lean = Driver(team, Budget(), ":memory:"), Plan(frozenset(), (Call(0, 1),), "direct")

    async def outputs():
        jobs = [[Job({"task": f"q{n}"}, str(n), plan) for n in range(150)] for plan in (team.base, lean)]
        return [{answer.output for answer in await driver.measure(each)} for each in (jobs[0][:6], jobs[1], jobs[0])]

    assert asyncio.run(outputs()) == [{"4"}, {None}, {"4"}]


def test_a_function_that_has_paid_before_it_meets_an_outage_is_paused_too(tmp_path):
    began = time.monotonic()

    async def graph(state):
        if time.monotonic() - began < 60 / SPEED:
            raise TryAgain("HTTP 503", billed=(5, 5))
        return "4"

    team = BEAMConfig(agents=[{"name": "f", "execute_fn": graph}], decision_method="direct")
    rows = [{"task": f"q{n}"} for n in range(200)]
    assert beam_ray.run(team, rows, tmp_path / "out.jsonl", runtime="local").failed == 0


@pytest.mark.parametrize(("fault", "kind"), [("503", Outage), ("empty", CallFailed)])
def test_replies_that_stay_empty_are_the_programs_own_failure(endpoint, faster_time, fault, kind):
    endpoint.respond = lambda body: FAULTS[fault][0](endpoint, body)
    node = AgentNode(llm=endpoint.llm()).resolved()
    with pytest.raises(CallFailed, match="7 attempts") as failure:
        asyncio.run(Stack().wrap(node.provider()).complete(node.request({"task": "q"}), Context()))
    assert failure.type is kind


def test_a_team_that_stores_nothing_fails_each_task_and_recovers_at_once(endpoint):
    graph = AgentGraph(BEAMConfig(llm=endpoint.llm(), agents=[{"name": "a"}], decision_method="direct"), "local")

    async def ask(count):
        return await asyncio.gather(*(graph.aanswer(f"q{n}") for n in range(count)), return_exceptions=True)

    async def story():
        endpoint.respond = lambda body: error(503, "down")
        assert all(isinstance(result, CallFailed) for result in await ask(30))
        endpoint.respond = lambda body: "4"
        assert [answer.output for answer in await ask(3)] == ["4"] * 3

    asyncio.run(story())
