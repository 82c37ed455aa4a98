"""Policy gradient on an EdgeDistribution."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import torch

from beam_ray.core.plan import Plan
from beam_ray.search.distribution import EdgeDistribution
from beam_ray.search.evaluator import Evaluator
from beam_ray.search.evidence import SCORE
from beam_ray.search.strategies import Training

MOST_RUNS = 3000  # when replies are free, time is the limit


async def reinforce(evaluator: Evaluator, ground: Plan, kinds: Collection[str], training: Training) -> EdgeDistribution:
    """Raise the odds of parts that were present when a run beat the baseline, net of what they cost."""
    distribution = EdgeDistribution(ground, evaluator.settings, training.device)
    if ground.decision == "direct":
        kinds = set(kinds) - {"decision"}
    if training.logits:
        distribution.restore(training.logits)
    optimiser = torch.optim.Adam(distribution.logits.values(), lr=evaluator.settings.learning_rate)
    cases = np.concatenate([evaluator.dice.permutation(evaluator.size) for _ in range(training.epochs)])[:MOST_RUNS]
    runs, average = 0, None
    for start in range(0, len(cases) if any(distribution.names[kind] for kind in kinds) else 0, training.batch_size):
        if training.exchange and (merged := await training.exchange(distribution.state(), runs)):
            distribution.restore(merged)
        batch = [(int(case), *distribution.sample(kinds)) for case in cases[start : start + training.batch_size]]
        await evaluator.run([[(plan, case, 0)] for case, plan, _ in batch if not evaluator.evidence.has(plan, case, 0)])
        heard = [(_reward(evaluator, plan, case), log_probability) for case, plan, log_probability in batch]
        if heard := [pair for pair in heard if not np.isnan(pair[0])]:  # a failed call says nothing about an edge
            rewards = torch.tensor([reward for reward, _ in heard], device=training.device)
            baseline = rewards.mean() if len(heard) >= 8 or average is None else average
            optimiser.zero_grad()
            (-(rewards - baseline) * torch.stack([log_probability for _, log_probability in heard])).mean().backward()
            optimiser.step()
            runs, average = runs + len(heard), 0.8 * baseline + 0.2 * rewards.mean()
        if not all(evaluator.evidence.has(plan, case, 0) for case, plan, _ in batch):
            break  # out of money
    if training.exchange and (merged := await training.exchange(distribution.state(), runs)):
        distribution.restore(merged)
    training.logits = distribution.state()
    return distribution


def _reward(evaluator: Evaluator, plan: Plan, case: int) -> float:
    """The score, less the cost and the part of the score that is only the case's difficulty."""
    evidence = evaluator.evidence
    if not (run := evidence.has(plan, case, 0) and evidence.records[plan].runs[case, 0]):
        return np.nan
    cost = evidence.cost_weight * evaluator.share_of(plan)
    return run[SCORE] - 0.6 * evidence.by_case(evidence.full)[case] - cost
