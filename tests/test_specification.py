"""The public names and options that no other test has a reason to use."""

import numpy as np
import pytest

from beam_ray import (
    AgentConfig,
    AgentGraph,
    AgentNode,
    BEAMConfig,
    FakeLLM,
    OptimizationConfig,
    PromptRegistry,
    PromptSet,
    Topology,
    match_any,
    respond_with,
)
from beam_ray.keyed import ActivationContext, AgentEnvelope, Complete, RunAgent
from beam_ray.workflow import Workflow, step

EVERYONE = {(writer, reader) for writer in range(3) for reader in range(3)}


def saying(text):
    return FakeLLM([(match_any(), respond_with(text))])


def three_agents(**config):
    agents = [AgentConfig(name="lead"), AgentConfig(name="worker", count=2)]
    config = BEAMConfig(llm=saying("42"), agents=agents, num_rounds=2, decision_method="majority", **config)
    return AgentGraph(config, runtime="local")


def pairs(matrix):
    return set(map(tuple, np.argwhere(matrix).tolist()))


@pytest.mark.parametrize(
    ("topology", "within", "across"),
    [
        (Topology.FULL_CONNECTED, {(0, 1), (0, 2), (1, 2)}, EVERYONE),
        (Topology.DEBATE, set(), EVERYONE),
        (Topology.CHAIN, {(0, 1), (1, 2)}, {(2, 0)}),
        (Topology.STAR, {(0, 1), (0, 2)}, {(1, 0), (2, 0)}),
        (Topology.LAYERED, {(0, 1), (0, 2)}, {(1, 0), (2, 0)}),
    ],
)
def test_a_topology_is_named_by_its_member_or_in_capitals(topology, within, across):
    for name in topology, topology.name:
        graph = three_agents(topology=name)
        assert (pairs(graph.spatial_adj_matrix), pairs(graph.temporal_adj_matrix)) == (within, across)


@pytest.mark.parametrize(("probability", "across"), [(0, set()), (1, EVERYONE)])
def test_the_initial_temporal_probability_draws_the_random_topology(probability, across):
    odds = OptimizationConfig(initial_temporal_probability=probability)
    assert pairs(three_agents(topology=Topology.RANDOM, optimization=odds).temporal_adj_matrix) == across


def test_optimize_temporal_learns_and_prunes_only_across_rounds():
    graph = three_agents(optimization=OptimizationConfig(optimize_temporal=True, initial_temporal_probability=0.8))
    (logits,) = graph.get_trainable_parameters()
    assert logits.sigmoid().tolist() == pytest.approx([0.8] * 9)

    answers, log_probs = graph.run({"task": "What is 6 x 7?"})
    log_probs.backward()
    assert answers == ["42"] and log_probs < 0 and logits.grad.all()

    spatial, temporal = graph.update_masks(1 / 3)
    assert (spatial.sum(), temporal.sum()) == (3, 6)


def test_a_registered_prompt_set_serves_the_nodes_of_its_domain(monkeypatch):
    monkeypatch.setattr(PromptRegistry, "_sets", dict(PromptRegistry._sets))
    prompts = PromptSet(name="medical")
    prompts.add_role("nurse", "Take the pulse.", "Patient: {task}")
    PromptRegistry.register("medical", prompts)
    assert PromptRegistry.get("medical") is prompts

    node = AgentNode(agent_name="Triage", role="nurse", domain="medical", llm=(llm := saying("72")))
    assert node.execute({"task": "Ada"}) == "72"
    assert [message["content"] for message in llm.requests[0]] == ["Take the pulse.", "Patient: Ada"]


def test_a_workflow_keeps_its_name_and_description():
    workflow = Workflow("Greeting", step("greet", lambda: "Hello"), description="Says hello", runtime="local")
    assert (workflow.name, workflow.description, workflow.run({}).output) == ("Greeting", "Says hello", "Hello")


def test_an_agent_gets_its_envelope_in_an_activation_context():
    async def echo(ctx):
        return Complete(output=(type(ctx) is ActivationContext, ctx.entity_key, ctx.event_time_ms, ctx.single_event))

    envelope = AgentEnvelope(entity_key=b"user-1", event_time_ms=1_000, external_event=b"hello")
    assert ([envelope] | RunAgent(echo, runtime="local")).output == [(True, b"user-1", 1_000, b"hello")]
