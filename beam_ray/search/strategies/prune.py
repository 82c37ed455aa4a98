"""AgentPrune: learn a ranking of the edges by policy gradient, and cut from the bottom."""

from __future__ import annotations

from collections.abc import Mapping

from beam_ray.core.plan import Call, Edge, Plan
from beam_ray.search.evaluator import Evaluator
from beam_ray.search.racing import race
from beam_ray.search.strategies import Training
from beam_ray.search.strategies.policy import reinforce

Ranking = Mapping[Edge | Call, float]
LEARNING_SHARE = 0.4

# The share of messages and of the decision's inputs to cut. An input takes a whole call with it.
RATES = [(1.0, 0.0), (0.85, 0.0), (0.7, 0.0), (0.5, 0.0), (0.3, 0.0), (0.15, 0.0), (1.0, 0.4), (1.0, 0.7)]
RATES += [(rate, rate) for rate in (0.9, 0.8, 0.7, 0.6, 0.5, 0.3)]


async def propose(evaluator: Evaluator, ground: Plan, training: Training) -> list[Plan]:
    with evaluator.spending(LEARNING_SHARE):
        distribution = await reinforce(evaluator, ground, {*evaluator.space.cuts, "decision"}, training)
    return await race_cuts(evaluator, cuts(evaluator, ground, distribution.scores()))


async def race_cuts(evaluator: Evaluator, plans: list[Plan]) -> list[Plan]:
    plans = sorted(evaluator.space.admitted(plans), key=evaluator.share_of)
    await race(evaluator, plans)
    return plans


def cuts(evaluator: Evaluator, ground: Plan, ranking: Ranking) -> list[Plan]:
    rates = RATES
    if (rate := evaluator.settings.pruning_rate) is not None:
        has_messages = any(edge.kind in evaluator.space.cuts for edge in ground.messages)
        rates = [(rate, 0.0 if has_messages else rate)]
    return [cut(evaluator, ground, ranking, *pair) for pair in rates]


def cut(evaluator: Evaluator, ground: Plan, ranking: Ranking, of_messages: float, of_inputs: float = 0.0) -> Plan:
    space, ranked = evaluator.space, sorted(ground.edges, key=ranking.__getitem__)
    messages = [edge for edge in ranked if edge.kind in space.cuts]
    inputs = [edge for edge in ranked if edge.kind == "decision"]
    spare = [edge for edge in inputs[:-1] if edge.source.agent not in space.keep]
    gone = messages[: round(of_messages * len(messages))] + spare[: round(of_inputs * len(inputs))]
    return ground.without(gone) or ground
