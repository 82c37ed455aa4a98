import asyncio
import math
import random
import re
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

import beam_ray
from beam_ray import AgentNode, BEAMConfig, InputError, Reply, TryAgain, cli
from beam_ray.api.estimate import estimate
from beam_ray.api.inputs import Rows
from beam_ray.core.errors import BudgetExhausted, CallFailed
from beam_ray.core.usage import Cost
from beam_ray.models.ledger import Budget, Ledger
from beam_ray.models.model import Context
from beam_ray.models.stack import Stack
from beam_ray.models.store import Store
from beam_ray.programs.team.team import Team
from tests.endpoint import prompt_of

ROWS = [{"task": f"q{n}", "answer": "4"} for n in range(70)]


async def ask_all(stack, node, count, attempt=None):
    node = node.resolved()
    model = stack.wrap(node.provider(attempt))
    asks = (model.complete(node.request({"task": f"é{n}" * (n % 7)}), Context(str(n))) for n in range(count))
    return await asyncio.gather(*asks, return_exceptions=True)


@given(st.integers(1, 30_000), st.integers(1, 40), st.booleans(), st.integers())
def test_the_budget_holds_under_any_concurrency_faults_and_unknown_usage(limit, concurrency, in_dollars, seed):
    rng, billed = random.Random(seed), 0

    async def worst_provider(request):
        nonlocal billed
        usage = sum(len(message["content"].encode()) for message in request.messages), rng.choice([1, 200])
        billed += sum(usage)
        for _ in range(rng.randrange(4)):
            await asyncio.sleep(0)
        if (luck := rng.random()) < 0.2:
            raise TryAgain("lost", billed=rng.choice([None, usage]), retry_after=1e-6)
        return Reply("x", 1, 1, estimated=True) if luck < 0.4 else Reply("x", *usage)

    settings = {
        "model_name": "m",
        "max_tokens": 200,
        "max_concurrency": concurrency,
        "price": {"input": 1, "output": 1},
    }
    stack = Stack(Budget(usd=limit / 1e6) if in_dollars else Budget(limit), Store(":memory:"))
    results = asyncio.run(ask_all(stack, AgentNode(llm=settings), 60, worst_provider))

    assert billed <= stack.ledger.spent.tokens <= limit
    assert all(isinstance(result, Reply | BudgetExhausted | CallFailed) for result in results)
    if any(isinstance(result, BudgetExhausted) for result in results):
        assert stack.ledger.spent.tokens > limit - 600  # it gave up only when not one more call would fit


def test_a_call_in_flight_is_on_disk_before_it_starts(tmp_path):
    store, seen = Store(tmp_path / "replies.sqlite"), []

    async def provider(messages):
        seen.append(Ledger(Budget(), store).presumed.tokens)  # what a resumed run would find
        return Reply("x", 5, 5)

    asyncio.run(ask_all(Stack(Budget(10_000), store), AgentNode(llm="m"), 1, provider))
    store.close()
    assert seen[0] > 1000
    assert Ledger(Budget(), Store(tmp_path / "replies.sqlite")).spent.tokens == 10


def test_a_function_that_spends_more_than_it_declared_cannot_run_away():
    async def hungry(state):
        await asyncio.sleep(0)
        return Reply("x", 9000, 1000)

    stack = Stack(Budget(100_000))
    asyncio.run(ask_all(stack, AgentNode(execute_fn=hungry), 60))
    assert 70_000 <= stack.ledger.spent.tokens <= 100_000


def solo(**agent):
    return BEAMConfig(agents=[{"name": "tool", **agent}], decision_method="direct", scorer="number")


def run(team, folder, rows=ROWS, **options):
    return beam_ray.run(team, rows, folder / "out.jsonl", runtime="local", **options)


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("tokens", [None, 10**9])
def test_under_a_budget_in_dollars_unpriced_tokens_stop_the_run(fails, tokens, tmp_path):
    calls = []

    async def tool(state):
        calls.append(state)
        if fails:
            raise CallFailed("no", billed=(5, 5))
        return Reply("x", 5, 5)

    with pytest.raises(InputError, match=r"agent tool.*llm.price"):
        run(solo(execute_fn=tool), tmp_path, budget_usd=1, budget_tokens=tokens)
    assert len(calls) == 1


def test_tokens_that_a_store_has_without_a_price_count_at_the_dearest_one(endpoint, tmp_path):
    before = run(solo(llm=endpoint.llm("unpriced")), tmp_path).spent
    assert before.dollars is None
    with closing(Store(tmp_path / "out.jsonl.store" / "replies.sqlite")) as store, pytest.raises(InputError):
        asyncio.run(Ledger(Budget(usd=1), store).reserve(Cost(1, 0.1)))

    limit, calls = before.tokens * 2 / 1e6, endpoint.calls
    summary = run(solo(llm=endpoint.llm(price={"input": 1, "output": 2})), tmp_path, budget_usd=limit)
    assert (summary.over_budget, endpoint.calls) == (len(ROWS), calls)
    assert summary.spent.usd == summary.presumed.usd == pytest.approx(limit)


@pytest.mark.parametrize("count", [math.nan, -1000])
def test_usage_that_is_no_count_is_charged_at_the_reservation(count, tmp_path):
    summary = run(solo(execute_fn=lambda state: Reply("4", count, 5)), tmp_path, budget_tokens=5000)
    assert summary.failed == len(ROWS)
    assert 3000 < summary.spent.tokens == summary.presumed.tokens <= 5000


def test_a_limit_that_is_no_number_is_refused():
    with pytest.raises(InputError, match="budget"):
        Stack(Budget(usd=math.nan))


def test_presumed_charges_are_shown_apart_and_kept(endpoint, tmp_path):
    def respond(body):
        return {"choices": [{"message": {"content": "4"}}]} if "q1" in prompt_of(body) else "4"

    endpoint.respond, team = respond, solo(llm=endpoint.llm(price={"input": 1, "output": 1}))
    for _ in range(2):
        summary = run(team, tmp_path)
        assert summary.spent.tokens - summary.presumed.tokens == endpoint.tokens
        assert f"{summary.presumed.tokens:,} tokens ($0.01" in "".join(cli.run.summary_of(summary, tmp_path))
    team = trio(endpoint, llm={"price": {"input": 1, "output": 1}})  # one agent alone leaves nothing to search
    report = beam_ray.optimize(team, ROWS, tmp_path / "search", runtime="local", budget_usd=1)
    assert 0 < report["presumed_usd"] == pytest.approx(report["presumed_tokens"] / 1e6)
    assert "only presumed" in "".join(cli.optimize.summary_of(report, tmp_path))


def trio(endpoint, **settings):
    llm = endpoint.llm(**{"max_tokens": 100, "price": {"input": 1, "output": 4}} | settings.pop("llm", {}))
    return BEAMConfig(**{"llm": llm, "agents": [{"name": "a", "count": 2}], "scorer": "number"} | settings)


@pytest.mark.parametrize("place", [0, 20])
def test_a_row_too_large_for_the_budget_fails_alone(endpoint, tmp_path, place):
    rows = [*ROWS[:place], {"task": "long " * 200_000, "answer": "4"}, *ROWS[place:]]
    endpoint.respond = lambda body: "4"
    summary = run(trio(endpoint), tmp_path, rows, budget_tokens=100_000)
    assert (summary.failed, summary.scored) == (1, len(ROWS))
    assert "does not fit" in summary.first_error
    report = beam_ray.optimize(
        trio(endpoint), rows, tmp_path / "run", runtime="local", budget_tokens=100_000, seed=place
    )
    assert (report["verdict"], report["cases"]) == ("adopted", len(ROWS))


def hungry(state):
    return Reply("4", 100, 900)


DRY_RUNS = {
    "plain": ({}, "q", True),
    "a high cap": ({"llm": {"max_tokens": 200_000}}, "q", True),
    "Chinese": ({}, "问" * 800, True),
    "no labels": ({}, "q", False),
    "a judge": ({"scorer": "judge", "judge": {"rubric": "Is it right?"}}, "q", True),
    "a judge and no labels": ({"scorer": "judge", "judge": {"rubric": "Is it right?"}}, "q", False),
    "functions": (
        {
            "agents": [{"name": "a", "count": 2, "execute_fn": hungry, "llm": {"price": {"input": 1, "output": 1}}}],
            "decision_method": "majority",
        },
        "q",
        True,
    ),
}


@pytest.mark.parametrize(("passes", "unit"), [(1, "tokens"), (1, "usd"), (3, "tokens")])
@pytest.mark.parametrize("kind", DRY_RUNS)
def test_the_budget_that_a_dry_run_suggests_is_enough(endpoint, tmp_path, kind, passes, unit):
    def respond(body):  # each reply is long, and each character outside ASCII is a token
        reply = endpoint.completion(body, f"{len(endpoint.requests):05} {'word ' * 72}Winner: tie. Grade: 9. It is 4")
        reply["usage"]["prompt_tokens"] += sum(not letter.isascii() for letter in prompt_of(body))
        return reply

    settings, text, is_labelled = DRY_RUNS[kind]
    endpoint.respond, team = respond, trio(endpoint, **settings)
    rows = [{"task": f"{text}{n}"} | ({"answer": "4"} if is_labelled else {}) for n in range(12)]
    built = Team.build(team)
    estimated = estimate(built, built.base, Rows(built, rows, None, None), passes)
    said = str(cli.run.summary_of_estimate(estimated))
    budget = {f"budget_{unit}": float(re.search(rf"--budget-{unit} ([\d.]*\d)", said)[1])}
    if passes > 1:
        assert beam_ray.optimize(team, rows, tmp_path, runtime="local", **budget)["cases"] == len(rows)
    else:
        summary = run(team, tmp_path, rows, **budget)
        assert summary.failed == 0
        assert kind != "Chinese" or estimated.longest.tokens == pytest.approx(summary.spent.tokens, rel=0.25)
