import json
import pickle
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from beam_ray import BEAMConfig, InputError, Topology
from beam_ray.core.plan import Call, Edge, Plan, StoppingRule
from beam_ray.programs.team.storage import load_team, plan_from_json, save_team
from beam_ray.programs.team.team import Team
from beam_ray.programs.team.voting import tally


def team_of(*counts, **config):
    agents = [{"name": "abcdef"[i], "count": count} for i, count in enumerate(counts)]
    return Team.build(BEAMConfig(llm="m", agents=agents, **config))


def pairs(team, kind):
    return " ".join(sorted({f"{e.source.agent}{e.target.agent}" for e in team.base.messages if e.kind == kind}))


@pytest.mark.parametrize(
    ("topology", "spatial", "temporal"),
    [
        ("FULL_CONNECTED", "01 02 12", "00 01 02 10 11 12 20 21 22"),
        ("debate", "", "00 01 02 10 11 12 20 21 22"),
        ("chain", "01 12", "20"),
        ("star", "01 02", "10 20"),
        ("layered", "02 12", "20 21"),
    ],
)
def test_topologies(topology, spatial, temporal):
    team = team_of(2, 1, topology=topology, num_rounds=2)
    assert (pairs(team, "spatial"), pairs(team, "temporal")) == (spatial, temporal)


def test_the_random_topology_follows_its_seed_and_odds():
    def drawn(seed, odds):
        odds = {"initial_spatial_probability": odds}
        return team_of(12, topology="random", topology_seed=seed, optimization=odds).base.messages

    assert drawn(1, 0.5) == drawn(1, 0.5) != drawn(2, 0.5)
    assert len(drawn(1, 0.0)) == 0 < len(drawn(1, 0.2)) < len(drawn(1, 0.8)) < len(drawn(1, 1.0)) == 66


def test_explicit_edges_may_name_a_group_and_run_backwards():
    edges = [{"from": "b", "to": "a"}, {"from": "a_1", "to": "b", "kind": "temporal"}]
    team = team_of(2, 1, edges=edges, num_rounds=2)
    assert (pairs(team, "spatial"), pairs(team, "temporal")) == ("20 21", "02")
    with pytest.raises(InputError, match="cycle"):
        team_of(1, 1, edges=[{"from": "a", "to": "b"}, {"from": "b", "to": "a"}])


def test_a_call_that_cannot_reach_the_decision_is_not_in_the_plan():
    assert list(team_of(3, topology="debate", decision_method="direct").base.reads) == [Call(0, 2)]


def test_depth_counts_a_stopping_rules_worst_case():
    panel = tuple(Call(0, agent) for agent in range(5))
    assert Plan(frozenset(), panel, "majority").depth == 1
    assert Plan(frozenset(), panel, "majority", StoppingRule(panel, 2)).depth == 4
    assert team_of(5, num_rounds=2).base.depth == 11


def test_votes():
    assert tally([None, "b", "a", "a", None, None]) == (2, 1)
    assert tally(["b", "a", "a", "b"]) == (0, 0)
    assert tally([None, None]) == (0, 0)


@st.composite
def cut_teams(draw):
    team = team_of(
        *draw(st.lists(st.integers(1, 3), min_size=1, max_size=3)),
        topology=draw(st.sampled_from(Topology)),
        num_rounds=draw(st.integers(1, 3)),
        decision_method=draw(st.sampled_from(["reference", "majority", "direct"])),
    )
    full = team.base
    if draw(st.booleans()):
        full = replace(full, stop=StoppingRule(full.heard, draw(st.integers(1, len(full.heard)))))
    plan = full.without(
        draw(st.sets(st.sampled_from(full.edges))), draw(st.sets(st.sampled_from(sorted(full.reads)), max_size=2))
    )
    return replace(team, plan=plan or full)


@given(cut_teams())
def test_plans_are_acyclic_have_no_dead_call_and_survive_saving(team):
    plan, names = team.plan, [node.id for node in team.members]
    order = list(plan.reads)
    assert all(order.index(source) < order.index(target) for source, target in plan.messages)
    read = {edge.source for edge in plan.edges} | set(plan.stop.panel if plan.stop else ())
    assert read == set(order)
    assert plan_from_json(json.loads(json.dumps(plan.to_json(names))), team) == plan
    assert {plan: 1}[pickle.loads(pickle.dumps(plan))] == 1


@given(team=cut_teams())
def test_a_saved_team_is_the_same_team(tmp_path_factory, team):
    path = tmp_path_factory.getbasetemp() / "team.json"
    save_team(team, path)
    loaded = load_team(path)
    assert (loaded.base, loaded.plan) == (team.base, team.plan)
    assert [(n.id, n.signature) for n in loaded.nodes] == [(n.id, n.signature) for n in team.nodes]


def test_a_cycle_is_no_plan():
    a, b = Call(0, 0), Call(0, 1)
    with pytest.raises(ValueError, match="cycle"):
        Plan(frozenset({Edge(a, b), Edge(b, a)}), (b,), "direct")
