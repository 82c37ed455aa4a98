"""Successive halving: try many plans on a few cases, and only the promising ones on more."""

from __future__ import annotations

from collections.abc import Sequence

from beam_ray.core.plan import Plan
from beam_ray.core.tuning import CLEARLY, MAX_PLANS_AT_RUNG, RUNGS
from beam_ray.evaluation.evaluator import Evaluator
from beam_ray.evaluation.evidence import Evidence
from beam_ray.evaluation.intervals import mean_and_error


async def race(evaluator: Evaluator, plans: Sequence[Plan], *, start: int = 0) -> list[Plan]:
    """The survivors, best first. They have run on all cases, as far as the money went. `start` is the first rung."""
    evidence, alive = evaluator.evidence, list(dict.fromkeys(plans))
    rungs = list(zip([*RUNGS, evaluator.size], MAX_PLANS_AT_RUNG, strict=True))[start:]
    for number, (cases, most) in enumerate(rungs):
        with evaluator.spending(1 if number == len(rungs) - 1 else 1 / (len(rungs) - number + 1)):
            entered = evaluator.affordable(alive, cases)[:most]
        if not (entered := entered or evaluator.affordable(alive, cases)[:1]):
            break
        await evaluator.measure(entered, cases)
        alive = sorted((p for p in entered if not evidence.fault(p)), key=lambda p: -evidence.utility(p, cases))
        alive = [plan for plan in alive if not _is_outclassed(evidence, plan, alive[0])]
    return alive


def _is_outclassed(evidence: Evidence, plan: Plan, leader: Plan) -> bool:
    """Whether a plan is clearly behind. A dearer one that is as accurate stays: the verdict may fall back on it."""
    mean, error = mean_and_error(evidence.differences(plan, leader))
    saving = evidence.objective.cost_weight * max(0.0, evidence.share(leader) - evidence.share(plan))
    return mean + saving + CLEARLY * error < 0
