import asyncio
import operator
import runpy
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph

from beam_ray import EndpointError, InputError
from beam_ray.integrations.langgraph import SkipPlan, apply_beam_masks, create_beam_node, optimize_graph, report_usage
from tests.endpoint import error, prompt_of

ROWS = [{"n": n, "answer": n} for n in range(24)]
LENIENT = {"max_loss": 20, "budget_tokens": 1_000_000}  # so that few cases can decide


class State(TypedDict):
    n: int
    notes: Annotated[list[str], operator.add]
    answer: str


class Shop:
    """Builds graphs whose nodes bill it."""

    def __init__(self):
        self.tokens = 0

    def node(self, name, work, tokens=100, **options):
        async def run(state):
            self.tokens += tokens
            report_usage(tokens, 0)
            return work(state)

        return name, create_beam_node(name, **options)(run) if name else run

    def noting(self, name, tokens=100):
        return self.node(name, lambda state: {"notes": [name]}, tokens)

    def solver(self, is_right=lambda state: True):
        return self.node("solver", lambda state: {"answer": str(state["n"] if is_right(state) else -1) + " " * 40})


def in_a_row(*nodes, schema=State):
    return StateGraph(schema).add_sequence(nodes).add_edge(START, nodes[0][0])


def test_the_example_skips_its_redundant_nodes():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/langgraph_app.py"))
    plan = optimize_graph(example["build"](), example["examples"](range(24)), "number", **LENIENT)
    assert plan.skipped == ["planner", "optimist", "sceptic", "reviewer"]
    assert {("solver" in crash["skipped"], crash["error"]) for crash in plan.report["crashes"]} == {
        (True, "KeyError: 'answer'")
    }


def test_one_of_two_twins_stays_and_a_second_search_is_free(tmp_path):
    shop, saver = Shop(), InMemorySaver()
    twins = shop.noting("dear", 300), shop.noting("cheap")
    app = in_a_row(*twins, shop.noting("free", 0), shop.solver(lambda state: {"dear", "cheap"} & {*state["notes"]}))
    app = app.compile(saver)
    plan = optimize_graph(app, ROWS, "number", out=tmp_path, **LENIENT)
    assert (plan.skipped, plan.report["verdict"], plan.report["token_share"]) == (["dear"], "adopted", 0.4)
    assert plan.report["spent_tokens"] == shop.tokens and not saver.storage
    assert SkipPlan.load(tmp_path / "plan.json") == plan
    shop.tokens = 0  # as in a new process: what a node closes over is part of the graph's identity
    assert optimize_graph(app, ROWS, "number", out=tmp_path, **LENIENT).masks == plan.masks and shop.tokens == 0


def test_a_plan_that_crashes_on_one_case_is_never_adopted():
    shop = Shop()
    app = in_a_row(shop.noting("guard", 900), shop.solver(lambda state: state["n"] != 5 or state["notes"][0]))
    plan = optimize_graph(app.compile(), ROWS, "number", **LENIENT | {"max_loss": 40})
    assert (plan.skipped, plan.report["verdict"]) == ([], "kept_original")
    assert "Without guard the graph crashes (IndexError" in str(plan)


def test_a_loop_that_a_skipped_node_would_have_ended_is_stopped():
    shop = Shop()
    graph = in_a_row(shop.solver(), shop.noting("approver"))
    graph.add_conditional_edges("approver", lambda state: END if state["notes"] else "solver")
    plan = optimize_graph(graph.compile(), ROWS, "number", **LENIENT)
    assert plan.skipped == [] and "Without approver the graph crashes" in str(plan)
    assert plan.report["spent_tokens"] == shop.tokens < 25_000


@pytest.mark.parametrize("budget", [100, 2_000, 9_000, 20_000])
def test_the_budget_holds_and_counts_undecorated_nodes(budget):
    shop = Shop()
    app = in_a_row(("plain", shop.node(None, lambda state: {})[1]), shop.noting("extra"), shop.solver()).compile()
    plan = optimize_graph(app, ROWS, "number", budget_tokens=budget)
    assert plan.report["spent_tokens"] == shop.tokens <= budget


def chat_app(endpoint):
    model = ChatOpenAI(model="m", base_url=endpoint.url, api_key="unused", max_retries=0)

    def say(order):
        return create_beam_node(order)(lambda state: {"messages": [model.invoke([*state["messages"], order])]})

    return in_a_row(("muse", say("muse")), ("solve", say("solve")), schema=MessagesState).compile()


def test_an_endpoints_failure_is_no_evidence_against_a_plan(endpoint):
    refused = []

    def respond(body):
        task, *_, order = prompt_of(body).splitlines()
        if task == "7" and len(body["messages"]) == 2 and order == "solve":  # only when muse is skipped
            refused.append(body)
            return error(400, "refused")
        return f"Having thought about it at length, I say {task}" if order == "solve" else "Hm. " * 50

    endpoint.respond = respond
    app = chat_app(endpoint)
    plan = optimize_graph(app, [{"task": str(n), "answer": n} for n in range(24)], "number", **LENIENT)
    assert plan.skipped == ["muse"] and plan.report["spent_tokens"] == endpoint.tokens
    assert sum(plan.report["failures"].values()) == len(refused) > 0
    assert all("solve" in crash["skipped"] for crash in plan.report["crashes"])
    assert len(apply_beam_masks(app, plan).invoke({"messages": ["1"]})["messages"]) == 2


def test_a_first_run_that_is_dearer_than_the_budget_is_stopped(endpoint):
    endpoint.respond = lambda body: "word " * 700
    plan = optimize_graph(chat_app(endpoint), [{"task": "1", "answer": "1"}], budget_tokens=2000)
    assert plan.report["reason"] == "budget" and 0 < endpoint.tokens == plan.report["spent_tokens"] <= 2000


def asking(endpoint, ask, **settings):
    """An app of one node, `ask(model, n)`."""
    model = ChatOpenAI(model="m", base_url=endpoint.url, api_key="unused", **settings)

    async def solver(state):
        await ask(model, int(state["n"]))
        return {"answer": str(state["n"])}

    return in_a_row(("solver", create_beam_node(solver))).compile()


@pytest.mark.parametrize(
    "costly",
    [
        lambda model: model.ainvoke("word " * 20_000),
        lambda model: asyncio.gather(*(model.ainvoke("word " * 400) for _ in range(60))),
    ],
    ids=["a long prompt", "a fan-out"],
)
def test_the_budget_holds_when_later_runs_are_far_dearer_than_the_first(endpoint, costly):
    app = asking(endpoint, lambda model, n: costly(model) if n > 11 else model.ainvoke("Hi"))
    plan = optimize_graph(app, ROWS, "number", budget_tokens=20_000)
    assert 0 < endpoint.tokens <= plan.report["spent_tokens"] <= 20_000


def test_a_model_with_no_cap_is_expected_to_write_as_much_again(endpoint):
    async def thrice(model, n):
        for _ in range(3):
            await model.ainvoke("Hi")

    endpoint.respond = lambda body: "word" * 3000
    optimize_graph(asking(endpoint, thrice), ROWS, "number", budget_tokens=8000)
    assert 0 < endpoint.tokens <= 8000


def test_reported_usage_leaves_room_for_a_call_as_large():
    shop = Shop()
    app = in_a_row(shop.noting("first", 5000), shop.noting("second", 5000), shop.solver()).compile()
    assert optimize_graph(app, ROWS, "number", budget_tokens=7000).report["spent_tokens"] == shop.tokens == 5000


def test_a_lost_reply_that_the_graph_asks_for_again_is_charged(endpoint):
    def lose_the_first(body):
        paid_for = endpoint.completion(body, "word" * 90)
        return endpoint.DROP if endpoint.calls == 1 else paid_for

    def insisting(model, n):
        return model.with_retry(wait_exponential_jitter=False).ainvoke("Hi")

    endpoint.respond = lose_the_first
    plan = optimize_graph(asking(endpoint, insisting, max_retries=0), ROWS[:2], "number", budget_tokens=20_000)
    assert plan.report["spent_tokens"] >= endpoint.tokens


def test_a_stop_that_a_node_catches_is_still_a_stop(endpoint):
    async def forgiving(model, n):
        await model.ainvoke("Hi")
        await asyncio.gather(model.ainvoke("word " * 20_000), return_exceptions=True)

    plan = optimize_graph(asking(endpoint, forgiving), ROWS, "number", budget_tokens=20_000)
    assert (plan.report["reason"], plan.report["before"]) == ("budget", None)


def test_a_wrong_key_stops_the_search(endpoint):
    endpoint.respond = lambda body: error(401, "Incorrect API key")
    with pytest.raises(EndpointError, match="key was refused"):
        optimize_graph(chat_app(endpoint), [{"task": str(n), "answer": n} for n in range(24)], **LENIENT)
    assert len(endpoint.requests) <= 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs a budget"),
        ({"budget_token": 5}, "no such setting"),
        (LENIENT | {"output": "anser"}, "n, notes, answer"),
        (LENIENT, "reports no tokens"),
    ],
)
def test_bad_input_is_named(options, message):
    app = in_a_row(("solver", create_beam_node("solver")(lambda state: {"answer": "1"}))).compile()
    with pytest.raises(InputError, match=message):
        optimize_graph(app, ROWS, **options)
