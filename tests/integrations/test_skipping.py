import asyncio
import operator
from typing import Annotated, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from beam_ray import AgentDropout, BEAMConfig, InputError
from beam_ray.core.plan import Call, Plan
from beam_ray.integrations.langgraph import (
    BEAMState,
    SkipPlan,
    apply_beam_masks,
    create_beam_node,
    create_skip_condition,
)


class State(BEAMState):
    log: Annotated[list[str], operator.add]


def logger(name, is_async=False, **options):
    async def later(state):
        return {"log": [name]}

    return create_beam_node(name, **options)(later if is_async else lambda state: {"log": [name]})


def in_a_row(*, schema=State, **nodes):
    return StateGraph(schema).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))


def uneven_join(**options):
    """a, then b -> c beside d, then a join that waits for both."""
    graph = in_a_row(a=logger("a"), b=logger("b", is_async=True), c=logger("c"))
    graph.add_node("d", logger("d", is_async=True)).add_edge("a", "d")
    graph.add_node("join", lambda state: {"log": ["join"]}).add_edge(["c", "d"], "join")
    return graph.compile(**options)


@settings(max_examples=16)
@given(st.sets(st.sampled_from("abcd")))
def test_whatever_is_skipped_the_rest_runs_once_and_in_order(skipped):
    app, thread = uneven_join(checkpointer=InMemorySaver()), {"configurable": {"thread_id": "1"}}
    lean = apply_beam_masks(app, {name: name not in skipped for name in "abcd"})
    everything = ["a", "b", "d", "c", "join"]
    left = [name for name in everything if name not in skipped]
    assert asyncio.run(lean.ainvoke({"log": []}, thread))["log"] == left
    assert asyncio.run(app.ainvoke({"log": []}, thread))["log"] == left + everything


@pytest.mark.parametrize("through", ["graph", "state"])
def test_masks_hold_after_an_interrupt(through):
    graph = in_a_row(ask=create_beam_node("ask")(lambda state: {"log": [interrupt("?")]}), b=logger("b"), c=logger("c"))
    app, state, thread = graph.compile(InMemorySaver()), {"log": []}, {"configurable": {"thread_id": "1"}}
    if through == "graph":
        app = apply_beam_masks(app, {"b": False})
    else:
        state = apply_beam_masks(state, {"b": 0, "c": 0.5})
        assert state["beam_weights"] == {"b": 0, "c": 0.5}
    app.invoke(state, thread)
    assert app.invoke(Command(resume="yes"), thread)["log"] == ["yes", "c"]


def test_a_decorated_node_keeps_what_langgraph_injects_and_its_stand_in_fills_the_state():
    class Typed(BaseModel):
        draft: str = ""
        final: str = ""

    @create_beam_node
    def write(state: Typed, config: RunnableConfig, runtime: Runtime) -> dict:
        return {"draft": config["configurable"]["word"] + runtime.context["mark"]}

    @create_beam_node(on_skip=lambda state: {"final": state.draft})
    def polish(state: Typed) -> dict:
        return {"final": state.draft.upper()}

    app = in_a_row(schema=Typed, write=write, polish=polish).compile()
    given = {"input": {}, "config": {"configurable": {"word": "hi"}}, "context": {"mark": "!"}}
    assert app.invoke(**given)["final"] == "HI!"
    assert apply_beam_masks(app, {"polish": False}).invoke(**given)["final"] == "hi!"


def test_a_node_that_routes_is_skipped_only_with_a_stand_in():
    def router(state) -> Command[Literal["b"]]:
        return Command(update={"log": ["router"]}, goto="b")

    def build(**options):
        return in_a_row(router=create_beam_node(**options)(router)).add_node("b", logger("b")).compile()

    with pytest.raises(InputError, match="router cannot be skipped"):
        apply_beam_masks(build(), {"router": False})
    assert apply_beam_masks(build(on_skip=Command(goto="b")), {"router": False}).invoke({})["log"] == ["b"]


def test_subgraphs_are_skipped_whole_or_in_part():
    inner = in_a_row(x=logger("x"), y=logger("y")).compile()
    app = in_a_row(inner=create_beam_node("inner")(inner), z=logger("z")).compile()
    assert apply_beam_masks(app, {"x": False}).invoke({})["log"] == ["y", "z"]
    assert asyncio.run(apply_beam_masks(app, {"inner": False}).ainvoke({}))["log"] == ["z"]
    assert apply_beam_masks(in_a_row(inner=inner).compile(), {"y": False}).invoke({})["log"] == ["x"]


def test_masks_reach_routers_and_subgraphs_whatever_the_runs_config_holds():
    graph = in_a_row(inner=in_a_row(x=logger("x"), y=logger("y")).compile()).add_node("z", lambda _: {"log": ["z"]})
    graph.add_conditional_edges("inner", create_skip_condition("x"), {"run": "z", "skip": END})
    lean = apply_beam_masks(graph.compile(InMemorySaver()), {"x": False})
    assert lean.invoke({}, {"configurable": {"thread_id": "1"}, "metadata": {"user": "ann"}})["log"] == ["y"]
    assert lean.invoke({}, {"configurable": {"thread_id": "2", "beam_masks": {}}})["log"] == ["x", "y", "z"]


def test_a_skip_condition_follows_a_strategy():
    class MyState(BEAMState):
        custom_field: str

    @create_beam_node(agent_id="solver")
    def solver_node(state: MyState) -> dict:
        return {"result": "solved"}

    strategy = AgentDropout(BEAMConfig(llm="m", agents=[{"name": "solver", "count": 2}, {"name": "critic"}]), "local")
    graph = StateGraph(MyState).add_node("start", lambda state: {}).add_node("solver", solver_node)
    graph.add_conditional_edges("start", create_skip_condition("solver", strategy), {"run": "solver", "skip": END})
    app = graph.add_edge(START, "start").compile()
    assert app.invoke({"custom_field": ""})["result"] == "solved"
    strategy.graph.adopt(Plan(frozenset(), (Call(0, 2),), "direct"))
    assert "result" not in app.invoke({"custom_field": ""})
    assert app.invoke({"beam_masks": {"solver": True}})["result"] == "solved"
    assert apply_beam_masks(in_a_row(solver=logger("solver")).compile(), strategy).invoke({"log": []})["log"] == []


def test_a_saved_plan_applies_and_a_wrong_one_is_refused(tmp_path):
    app, path = in_a_row(a=logger("a"), b=logger("b")).compile(), tmp_path / "plan.json"
    path.write_text('{"format": "beam-ray skip plan", "format_version": 1, "masks": {"a": false, "b": true}}')
    assert apply_beam_masks(app, path).invoke({})["log"] == ["b"]
    with pytest.raises(InputError, match="name typo, and this graph's decorated nodes are a, b"):
        apply_beam_masks(app, SkipPlan({"a": True, "typo": False}))
    with pytest.raises(InputError, match=r"graph\.compile"):
        apply_beam_masks(in_a_row(a=logger("a")), path)
