"""Try many plans on a few cases, and only the promising ones on more."""

from __future__ import annotations

from collections.abc import Sequence

from beam_ray.core.plan import Plan
from beam_ray.search.evaluator import Evaluator
from beam_ray.search.evidence import Evidence
from beam_ray.search.intervals import mean_and_error

STAGES = (8, 24, 64)
MOST_AT_STAGE = (200, 60, 40, 24)  # plans; free ones cost only time, and that is bounded too
DOUBT = 0.1  # the spread of true gains that is expected before any evidence


async def race(evaluator: Evaluator, plans: Sequence[Plan], *, start: int = 0, finish: bool = True) -> list[Plan]:
    """The survivors, best first. With `finish`, they have run on all cases, as far as the money went."""
    evidence, alive = evaluator.evidence, list(dict.fromkeys(plans))
    stages = [*STAGES, evaluator.size][start : None if finish else -1]
    for number, (cases, most) in enumerate(zip(stages, MOST_AT_STAGE[start:], strict=False)):
        stages_left = len(stages) - number
        with evaluator.spending(1 / stages_left if stages_left > 2 else 0.35 if stages_left == 2 else 1.0):
            entered = evaluator.affordable(alive, cases)[:most]
        if not (entered := entered or evaluator.affordable(alive, cases)[:1]):
            break
        await evaluator.measure(entered, cases)
        alive = sorted(entered, key=lambda plan: -promise(evidence, plan, cases))
        alive = [plan for plan in alive if not outclassed(evidence, plan, alive[0])]
    return alive


def promise(evidence: Evidence, plan: Plan, cases: int | None = None) -> float:
    """Utility, with a gain that rests on few cases drawn towards zero."""
    differences = evidence.differences(plan)[:cases]
    mean, error = mean_and_error(differences)
    return mean * DOUBT**2 / (DOUBT**2 + error**2) - evidence.cost_weight * evidence.share(plan)


def outclassed(evidence: Evidence, plan: Plan, leader: Plan) -> bool:
    """Whether a plan is clearly behind. A dearer one that is as accurate stays: the verdict may fall back on it."""
    mean, error = mean_and_error(evidence.differences(plan, leader))
    saving = evidence.cost_weight * max(0.0, evidence.share(leader) - evidence.share(plan))
    return mean + saving + 2 * error < 0
