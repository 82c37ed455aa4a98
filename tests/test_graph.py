import asyncio
import subprocess
import sys

import numpy as np
import pytest
import torch
from pydantic import ValidationError

from beam_ray import (
    AgentConfig,
    AgentGraph,
    AgentNode,
    BEAMConfig,
    FakeLLM,
    InputError,
    OptimizationConfig,
    create_agent_node,
    match_any,
    respond_with,
)


def graph_of(count=4, **config):
    """Each agent says how many messages it read."""
    llm = FakeLLM([(match_any(), lambda messages: str(messages[-1]["content"].count("wrote")))])
    return AgentGraph(
        BEAMConfig(llm=llm, agents=[AgentConfig(name="a", count=count)], decision_method="direct", **config), "local"
    )


def test_run_is_synchronous_even_inside_a_running_loop_and_arun_agrees():
    graph = graph_of()

    async def notebook():
        return graph.run({"task": "t"}), await graph.arun({"task": "t"})

    for answers, log_probs in asyncio.run(notebook()):
        assert (answers, log_probs.item()) == (["3"], 0.0)
    assert graph.run({"task": "t"}, num_rounds=2)[0] == graph_of(max_rounds=2).run({"task": "t"})[0] == ["7"]


def test_a_node_runs_by_itself():
    node = create_agent_node(
        role="Solver", llm=FakeLLM([(match_any(), respond_with("yes"))]), user_prompt_template="Is {task}?"
    )
    assert node.execute({"task": "it"}) == asyncio.run(node.async_execute({"task": "it"})) == "yes"
    assert node.llm.requests[0][-1]["content"] == "Is it?"
    assert (
        AgentNode(agent_name="Tool", role="r", execute_fn=lambda state: state["task"] * 2).execute({"task": "ab"})
        == "abab"
    )


def test_nodes_added_by_hand_replace_the_agents_and_get_unique_ids():
    graph = graph_of()
    graph.add_nodes([AgentNode(agent_name="S", execute_fn=lambda state: "x") for _ in range(2)])
    last = graph.add_node(AgentNode(id="S_1", execute_fn=lambda state: state["context"]))
    assert list(graph.nodes) == ["S_1", "S_2", last.id]
    assert graph.run("t")[0] == ["S_1 wrote:\nx\n\nS_2 wrote:\nx"]


def test_edges_the_matrix_and_cycles():
    graph = graph_of(3, topology="chain")
    first, second, third = graph.nodes.values()
    assert graph.num_edges == 2
    assert graph.spatial_adj_matrix.tolist() == [[0, 1, 0], [0, 0, 1], [0, 0, 0]]
    assert graph.check_cycle(third, {first})
    assert graph.check_cycle(second, {second})
    assert not graph.check_cycle(first, {second, third})


def test_a_training_loop_of_ones_own_learns_and_masks():
    graph = graph_of(optimization=OptimizationConfig(optimize_spatial=True))
    optimiser = torch.optim.Adam(graph.get_trainable_parameters(), lr=0.2)
    for _ in range(150):
        (heard,), log_probs = graph.run({"task": "t"})
        optimiser.zero_grad()
        (log_probs * (int(heard) - 1.5)).backward()  # the fewer that the last agent reads, the better
        optimiser.step()

    spatial, temporal = graph.update_masks(0.5)
    assert spatial[:, 3].tolist() == [0, 0, 0, 0]
    assert (spatial.sum(), temporal.sum()) == (3, 16)
    assert {graph.run("t")[0][0] for _ in range(10)} == {"0"}


def test_sampled_edges_follow_their_odds_and_are_used_by_the_next_run():
    graph = graph_of(8, decision_llm="unused", optimization={"initial_spatial_probability": 0.8})
    into_last = []
    for _ in range(100):
        log_probability = graph.construct_spatial_connections()
        into_last.append(graph.spatial_adj_matrix[:, -1].sum())
        assert graph.run("t") == ([str(int(into_last[-1]))], log_probability)
    assert np.mean(into_last) == pytest.approx(0.8 * 7, abs=0.4)
    graph.construct_spatial_connections(temperature=1.0, threshold=0.9)
    assert graph.num_edges == 0


def test_mistakes_are_refused_before_any_call():
    with pytest.raises(ValidationError, match="num_round"):
        BEAMConfig(num_round=2)
    graph = graph_of()
    with pytest.raises(InputError, match=r"\{task\} is not a field"):
        graph.run({"question": "t"})
    assert not graph.config.llm.requests


def test_importing_and_help_load_nothing_heavy():
    code = (
        "import sys, beam_ray, beam_ray.cli; print({'torch', 'ray', 'openai', 'numpy', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_training_loop_goes_on_where_there_is_no_edge_to_sample():
    llm = FakeLLM([(match_any(), respond_with("4"))])
    config = BEAMConfig(llm=llm, agents=[{"name": "solver"}], optimization={"optimize_spatial": True})
    _, log_probability = AgentGraph(config, runtime="local").run("What is 2 + 2?")
    log_probability.backward()
    assert log_probability == 0
