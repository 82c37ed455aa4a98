"""A team's moves, and the distribution over its plans."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from beam_ray import OptimizationConfig
from beam_ray.core.plan import Plan
from beam_ray.programs.team.cost_model import CostModel
from beam_ray.programs.team.team import Team
from beam_ray.search.distribution import PlanDistribution
from benchmarks.simulated import panel

TOPOLOGIES = st.sampled_from(["full_connected", "debate", "chain", "star"])
DECISIONS = st.sampled_from(["reference", "majority", "direct"])


def space_of(topology="full_connected", decision="reference", **settings):
    config = panel([0.9, 0.8, 0.7], num_rounds=2, topology=topology, decision_method=decision)
    space = Team.build(config).space(OptimizationConfig(**settings))
    space._model = CostModel(space._prices, dict.fromkeys(space._prices, 30), {0: 10, 1: 50, 2: 90, -1: 7})
    return space


@given(TOPOLOGIES, DECISIONS, st.randoms())
def test_any_walk_of_moves_gives_plans_that_are_allowed_and_can_be_saved(topology, decision, rng):
    space = space_of(topology, decision, max_depth=7)
    plan = rng.choice(space.starts(lambda _: 0.0))
    for _ in range(4):
        smaller = space.admitted(space.without(plan, removal) for removal in space.removals(plan))
        plan = rng.choice([plan, *smaller, *space.neighbours(plan, lambda _: 0.0)])
        assert space.allows(plan) and plan.messages <= space._possible
        assert Plan.from_json(plan.to_json(space.roles), space.roles, 2) == plan


@given(TOPOLOGIES, DECISIONS, st.randoms())
def test_the_relaxed_cost_is_the_forecast_wherever_the_choices_are_whole(topology, decision, rng):
    space = space_of(topology, decision)
    last = space.base.heard[-1]
    choices = [choice for choice in space.choices(space.base) if choice.kind in ("spatial", "temporal", "answer")]
    choices += [
        c for c in space.choices(space.base) if c.kind == "call" and c.options[1] != last and rng.random() < 0.3
    ]
    picks = {choice: rng.choice(choice.options) for choice in choices}
    plan = space.choose(space.base, {choice: pick for choice, pick in picks.items() if pick != choice.options[-1]})
    weights = {option: float(option == pick) for choice, pick in picks.items() for option in choice.options}
    if all(weights.get(call, 1) for call in plan.heard):  # or else its last input was put back
        assert space.expected_cost(space.base, weights, lambda cost: cost.tokens) == space.forecast(plan).tokens


def test_categorical_choices_are_drawn_by_their_logits():
    space = space_of()
    distribution = PlanDistribution(space, space.base, OptimizationConfig())
    logits = dict.fromkeys(distribution.names["stop"], -30.0) | {"stop 2": np.log(2), "stop 3": 0.0}
    distribution.restore(logits)
    plans, log_probabilities, _ = distribution.sample(["stop"], 600)
    leads = np.array([plan.stop.lead if plan.stop else 0 for plan in plans])
    assert [np.mean(leads == lead) for lead in (2, 3, 0)] == pytest.approx([0.5, 0.25, 0.25], abs=0.06)
    assert log_probabilities.exp().tolist() == pytest.approx(np.where(leads == 2, 0.5, 0.25), abs=1e-4)
    assert len({plan.heard for plan in distribution.sample(["answer"], 200).plans}) > 5


def test_the_cost_has_a_gradient_with_no_run_and_it_is_steepest_for_the_longest_message():
    space = space_of("debate")
    distribution = PlanDistribution(space, space.base, OptimizationConfig())
    weights = distribution.sample(["temporal"], 200).weights
    space.expected_cost(space.base, weights, lambda cost: cost.tokens).mean().backward()
    slopes = dict(zip(distribution.names["temporal"], distribution.logits["temporal"].grad.tolist(), strict=True))
    assert 0 < slopes["temporal 0>1"] < slopes["temporal 1>1"] < slopes["temporal 2>1"]
    assert not torch.isin(weights[min(space.base.messages)], torch.tensor([0.0, 1.0])).any()
