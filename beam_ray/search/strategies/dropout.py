"""AgentDropout: learn the odds of skipping each agent in each round, and drop the likeliest."""

from __future__ import annotations

from itertools import combinations
from statistics import fmean

from beam_ray.core.plan import Call, Plan
from beam_ray.search.evaluator import Evaluator
from beam_ray.search.strategies import Training
from beam_ray.search.strategies.policy import reinforce
from beam_ray.search.strategies.prune import LEARNING_SHARE, Ranking, cut, race_cuts

# The share of calls to drop, and then of the remaining messages to cut.
RATES = [
    (0.2, 0.0),
    (0.4, 0.0),
    (0.6, 0.0),
    (0.75, 0.0),
    (0.9, 0.0),
    (0.1, 1.0),
    (0.2, 0.7),
    (0.3, 1.0),
    (0.5, 0.7),
    (0.6, 1.0),
]


async def propose(evaluator: Evaluator, ground: Plan, training: Training) -> list[Plan]:
    settings = evaluator.settings
    rates = RATES if settings.dropout_rate is None else [(settings.dropout_rate, settings.pruning_rate or 0.0)]
    kinds = {"call", *(evaluator.space.cuts if any(of_messages for _, of_messages in rates) else ())}
    with evaluator.spending(LEARNING_SHARE):
        distribution = await reinforce(evaluator, ground, kinds, training)
    ranking, names = distribution.scores(), evaluator.space.names
    skips = (1 - (distribution.logits["call"] / settings.gumbel_temperature).sigmoid()).tolist()
    training.notes["skip_probabilities"] = {
        f"{names[call.agent]}@{call.round + 1}": round(skip, 3)
        for call, skip in zip(sorted(ground.reads), skips, strict=True)
    }
    thinned = thinning(evaluator, ground, ranking)
    nearest = [min(thinned, key=lambda plan: abs(1 - len(plan.reads) / len(ground.reads) - rate)) for rate, _ in rates]
    return await race_cuts(
        evaluator, [cut(evaluator, plan, ranking, r[1]) for plan, r in zip(nearest, rates, strict=True)]
    )


def thinning(evaluator: Evaluator, ground: Plan, ranking: Ranking) -> list[Plan]:
    """The plan after each call that is dropped. A call that only echoes one that remains goes before its turn."""
    echoes = redundancy(evaluator)
    weight = 1 + max(ranking[call] for call in ground.reads) - min(ranking[call] for call in ground.reads)
    plans = [ground]
    while True:
        plan = plans[-1]
        worth = {
            call: ranking[call] - weight * max((echoes.get((call, other), 0.0) for other in plan.reads), default=0.0)
            for call in plan.reads
        }
        smaller = (plan.without(calls=[call]) for call in sorted(worth, key=worth.__getitem__))
        if not (following := next((p for p in smaller if p and evaluator.space.keep <= p.agents), None)):
            return plans
        plans.append(following)


def redundancy(evaluator: Evaluator) -> dict[tuple[Call, Call], float]:
    """For two calls of one round: 1 if they always agree, falling quickly to 0 where they agree as much as any two."""
    extract = evaluator.space.extract or str.strip
    runs = [
        {turn.call: extract(turn.reply.text) or turn.reply.text for turn in turns}
        for turns in evaluator.transcripts.values()
    ]
    pairs = [(a, b) for a, b in combinations(sorted(evaluator.space.full.reads), 2) if a.round == b.round]
    if not (runs and pairs):
        return {}
    agreement = {(a, b): fmean([run.get(a) == run.get(b) for run in runs]) for a, b in pairs}
    usual = fmean(agreement.values())
    excess = {pair: (max(0.0, share - usual) / max(1 - usual, 1e-9)) ** 8 for pair, share in agreement.items()}
    return excess | {(b, a): value for (a, b), value in excess.items()}
