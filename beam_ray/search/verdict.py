"""Whether the evidence supports a cheaper plan. One rule serves every strategy, sweeps and `compare`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from beam_ray.core.plan import Plan
from beam_ray.search.evidence import Evidence
from beam_ray.search.intervals import ONE_SIDED, Floats, Interval, half_width, interval, merit

RESAMPLES = 400
WORTH_CHANGING = 0.98  # a plan must cost less than this share


class Verdict(NamedTuple):
    plan: Plan | None  # the one to adopt, or else the one that came closest
    adopted: bool
    gain: Interval  # of that plan
    optimisms: dict[Plan, float]  # what is taken off each plan's gain, for its being one of many

    @property
    def optimism(self) -> float:
        return self.optimisms[self.plan] if self.plan else 0.0


def margin(gain: Floats | float, half: Floats | float, max_loss: float) -> Floats:
    """Not negative when the interval rules out a loss above `max_loss`, and does not show a loss either."""
    return np.minimum(gain - half + max_loss, gain + half)


def supports(gain: Interval, max_loss: float) -> bool:
    return gain.low >= -max_loss and gain.high >= 0


def has_nothing_to_lose(score: float, max_loss: float) -> bool:
    """A team that scores next to nothing, as under a scorer that does not fit it, is matched by any plan at all."""
    return score <= min(2 * max_loss, 0.25)


def decide(evidence: Evidence, plans: Sequence[Plan], max_loss: float, level: float = ONE_SIDED) -> Verdict:
    """The plan of highest utility among those that the evidence supports. `plans` are complete."""

    def standing(verdict: Verdict) -> tuple[bool, float]:
        if verdict.adopted and verdict.plan:
            return True, evidence.utility(verdict.plan)
        return False, min(verdict.gain.low + max_loss, verdict.gain.high)

    # A cascade seldom differs from the team, so it has little room for luck. Judged with the others it would be
    # charged for theirs, and would hide it by winning the resamples in which they fail.
    cascades = [plan for plan in plans if plan.is_cascade_of(evidence.full)]
    families = filter(None, [cascades, [plan for plan in plans if plan not in cascades]])
    verdicts = [_decide_among(evidence, family, max_loss, level) for family in families]
    best = max(verdicts, key=standing, default=Verdict(None, False, Interval(0.0, 0.0, 0.0), {}))
    return best._replace(optimisms={plan: luck for each in verdicts for plan, luck in each.optimisms.items()})


def _decide_among(evidence: Evidence, plans: Sequence[Plan], max_loss: float, level: float) -> Verdict:
    table = np.array([evidence.differences(plan) for plan in plans])
    table = table[:, ~np.isnan(table).all(axis=0)]
    costs = evidence.cost_weight * np.array([evidence.share(plan) for plan in plans])
    raw = np.array([interval(row, level) for row in table])
    gains, halves = raw[:, 0], np.maximum(raw[:, 0] - raw[:, 1], raw[:, 2] - raw[:, 0])
    optimism = _optimism(np.where(np.isnan(table), gains[:, None], table), costs, max_loss, level)
    margins = np.minimum(margin(gains - optimism, halves, max_loss), margin(gains, halves, max_loss))
    best = int(_choose(gains - optimism, halves, costs, margins))
    gain = Interval(*np.clip(raw[best] - optimism, -1, 1).tolist())
    if adopted := bool(margins[best] >= 0):
        error = float(np.nanstd(table[best])) / math.sqrt(table.shape[1])
        gain = gain._replace(estimate=gain.estimate - _luck_of_passing(margins[best], error))
    return Verdict(plans[best], adopted, gain, dict.fromkeys(plans, optimism))


def _luck_of_passing(margin: float, error: float) -> float:
    """Only plans that pass are reported, and one that just passed was probably lucky: a truncated normal's excess."""
    normal = NormalDist()
    return float(error * normal.pdf(margin / error) / normal.cdf(margin / error)) if error else 0.0


def _choose(gains: Floats, halves: Floats, costs: Floats, margins: Floats) -> np.ndarray:
    """Along the last axis: the best that passes, or failing that the nearest to passing."""
    utilities = merit(gains - 0.6 * halves) - costs  # one standard error down, as in Evidence.utility
    return np.where(margins >= 0, utilities + 1000, margins).argmax(axis=-1)


@lru_cache(maxsize=1)
def _resamples(cases: int) -> Floats:
    """The weight of each case in each resample."""
    return np.random.default_rng(0).multinomial(cases, np.full(cases, 1 / cases), RESAMPLES) / cases


def _optimism(table: Floats, costs: Floats, max_loss: float, level: float) -> float:
    """How much the choice flatters its winner, found by making it again on resampled cases.

    A resample's winner is lucky in the resample. Its luck there is 1/sqrt(2) of the real winner's when the plans are
    equally good, since the resample carries the data's noise as well as its own; so it is scaled up by that much.
    """
    plans, cases = table.shape
    if plans < 2 or cases < 2:
        return 0.0
    drift = _resamples(cases) @ table.T - table.mean(axis=1)
    drift = np.concatenate([drift, -drift])  # each resample's mirror image cancels the noise of resampling itself
    gains = table.mean(axis=1) + drift
    halves = half_width(table.var(axis=1, ddof=1), cases, level)
    winners = _choose(gains, halves, costs, margin(gains, halves, max_loss))
    return max(0.0, math.sqrt(2) * float(drift[np.arange(len(drift)), winners].mean()))
