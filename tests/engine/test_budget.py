import asyncio
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from beam_ray import AgentNode, InputError, Reply, TryAgain
from beam_ray.core.errors import BudgetExhausted, CallFailed
from beam_ray.engine.agent import Agent
from beam_ray.engine.gate import Gate
from beam_ray.engine.ledger import Budget, Ledger
from beam_ray.engine.store import Store


async def ask_all(gate, agent, count):
    asks = (gate.ask(agent, agent.node.request({"task": f"é{n}" * (n % 7)}), str(n)) for n in range(count))
    return await asyncio.gather(*asks, return_exceptions=True)


@given(st.integers(1, 30_000), st.integers(1, 40), st.booleans(), st.integers())
def test_the_budget_holds_under_any_concurrency_faults_and_unknown_usage(limit, concurrency, in_dollars, seed):
    dice, billed = random.Random(seed), 0

    async def worst_provider(request):
        nonlocal billed
        usage = sum(len(message["content"].encode()) for message in request.messages), dice.choice([1, 200])
        billed += sum(usage)
        for _ in range(dice.randrange(4)):
            await asyncio.sleep(0)
        if (luck := dice.random()) < 0.2:
            raise TryAgain("lost", billed=dice.choice([None, usage]), retry_after=1e-6)
        return Reply("x", 1, 1, estimated=True) if luck < 0.4 else Reply("x", *usage)

    settings = {
        "model_name": "m",
        "max_tokens": 200,
        "max_concurrency": concurrency,
        "price": {"input": 1, "output": 1},
    }
    gate = Gate(Budget(usd=limit / 1e6) if in_dollars else Budget(limit), Store(":memory:"))
    results = asyncio.run(ask_all(gate, Agent(AgentNode(llm=settings).resolved(), worst_provider), 60))

    assert billed <= gate.ledger.spent.tokens <= limit
    assert all(isinstance(result, Reply | BudgetExhausted | CallFailed) for result in results)
    if any(isinstance(result, BudgetExhausted) for result in results):
        assert gate.ledger.spent.tokens > limit - 600  # it gave up only when not one more call would fit


def test_a_call_in_flight_is_on_disk_before_it_starts(tmp_path):
    store, seen = Store(tmp_path / "replies.sqlite"), []

    async def provider(messages):
        seen.append(Ledger(Budget(), store).spent.tokens)  # what a resumed run would find
        return Reply("x", 5, 5)

    asyncio.run(ask_all(Gate(Budget(10_000), store), Agent(AgentNode(llm="m").resolved(), provider), 1))
    store.close()
    assert seen[0] > 1000
    assert Ledger(Budget(), Store(tmp_path / "replies.sqlite")).spent.tokens == 10


def test_a_function_that_spends_more_than_it_declared_cannot_run_away():
    async def hungry(state):
        await asyncio.sleep(0)
        return Reply("x", 9000, 1000)

    gate = Gate(Budget(100_000))
    asyncio.run(ask_all(gate, Agent(AgentNode(execute_fn=hungry).resolved()), 60))
    assert 70_000 <= gate.ledger.spent.tokens <= 100_000


def test_under_a_budget_in_dollars_a_function_with_unpriced_tokens_is_an_error():
    agent = Agent(AgentNode(id="tool", execute_fn=lambda state: Reply("x", 5, 5)).resolved())
    with pytest.raises(InputError, match=r"agent tool.*price"):
        asyncio.run(Gate(Budget(usd=1)).ask(agent, agent.node.request({"task": "t"})))
