"""AgentBayesian: try the plan that would be best if one draw from the posterior were the truth (Thompson sampling)."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from beam_ray.core.plan import DECISION, Call, Edge, Plan
from beam_ray.search.distribution import EdgeDistribution, name_of
from beam_ray.search.evaluator import Evaluator
from beam_ray.search.intervals import Floats
from beam_ray.search.strategies import Logits, Training
from beam_ray.search.strategies.prune import LEARNING_SHARE, cuts, race_cuts
from beam_ray.search.worth import MOST_PLANS, Worth, infer_worth

DRAWS = 200


async def propose(evaluator: Evaluator, ground: Plan, training: Training) -> list[Plan]:
    if not evaluator.evidence.paired(evaluator.space.full):
        return []
    settings, runs, distribution = evaluator.settings, 0, EdgeDistribution(ground, evaluator.settings)
    batch = min(training.batch_size, DRAWS)
    rounds = max(1, min(MOST_PLANS, training.epochs * evaluator.size) // batch)
    shared = None
    with evaluator.spending(LEARNING_SHARE):
        for done in range(rounds):
            worth = infer_worth(evaluator, ground, DRAWS, settings.use_mcmc and done > 0 and done % 3 == 0)
            values = net_values(evaluator, ground, worth)
            if training.exchange:
                shared = await training.exchange(_logits(values), runs)
            plans = [best_plan(evaluator, ground, values, draw) for draw in range(batch)]
            # Two plans on one case tell more than on two. Where runs are cheap, each plan gets several.
            affordable = evaluator.available / (rounds - done) / (evaluator.one_pass / evaluator.size or np.inf)
            each = max(1, min(training.epochs * evaluator.size // (rounds * batch), 1 + int(affordable / batch), 8))
            cases = evaluator.dice.integers(evaluator.size, size=(batch // 4 + 1, each))
            wanted = {(plan, int(case), 0): None for number, plan in enumerate(plans) for case in cases[number // 4]}
            groups = [[run] for run in wanted if not evaluator.evidence.has(*run)]
            runs += (finished := len(await evaluator.run(groups)))
            if finished < len(groups):
                break
    values = net_values(evaluator, ground, infer_worth(evaluator, ground, DRAWS, settings.use_mcmc))
    training.logits = _logits(values)
    if training.exchange:
        shared = await training.exchange(training.logits, runs)
    means = {part: np.array([draws.mean()]) for part, draws in values.items()}
    plans = cuts(evaluator, ground, {part: float(mean[0]) for part, mean in means.items()})
    if settings.pruning_rate is None:
        plans.append(best_plan(evaluator, ground, means, 0))
    if shared:
        distribution.restore(shared)
        plans += cuts(evaluator, ground, distribution.scores())
    return await race_cuts(evaluator, plans)


def net_values(evaluator: Evaluator, ground: Plan, worth: Worth) -> dict[Edge | Call, Floats]:
    """Draws of what each edge and call adds, less what it costs."""
    forecast, weight = evaluator.forecast, evaluator.settings.cost_weight
    values: dict[Edge | Call, Floats] = {}
    for edge, draws in worth.edges.items():
        is_free = edge.target == DECISION and ground.decision != "reference"
        values[edge] = draws - (0 if is_free else weight * evaluator.share_of(forecast.message(*edge)))
    for call in ground.reads:
        turns = sum(other.agent == call.agent for other in ground.reads)
        values[call] = worth.presence[call.agent] / turns - weight * evaluator.share_of(forecast.call(call))
    for call in ground.heard:  # it is what makes the call happen
        values[Edge(call, DECISION)] = values[Edge(call, DECISION)] + values[call]
        values[call] = np.zeros_like(values[call])
    return values


def best_plan(evaluator: Evaluator, ground: Plan, values: dict[Edge | Call, Floats], draw: int) -> Plan:
    """Keep the edges that pay in this draw, and the calls that those edges pay for."""
    may_cut = {*evaluator.space.cuts, "decision"}
    losing = [edge for edge in ground.edges if values[edge][draw] <= 0 and edge.kind in may_cut]
    best_input = max((Edge(call, DECISION) for call in ground.heard), key=lambda edge: values[edge][draw])
    earned: dict[Call, float] = defaultdict(float)
    for edge in ground.edges:
        earned[edge.source] += max(0.0, values[edge][draw])
    idle = [call for call in ground.reads if earned[call] + values[call][draw] < 0 and call != best_input.source]
    return ground.without(set(losing) - {best_input}, idle) or ground


def _logits(values: dict[Edge | Call, Floats]) -> Logits:
    """The log-odds that each part pays, by the logistic approximation to the normal."""
    pooled: dict[str, Floats] = {}
    for part, draws in values.items():
        pooled[name_of(part)] = pooled.get(name_of(part), 0) + draws
    return {name: float(1.7 * draws.mean() / (draws.std() or 1)) for name, draws in pooled.items()}
