"""Dividing the budget between the trials and the verdict."""

from __future__ import annotations

from typing import Any, NamedTuple

from beam_ray.search.evaluator import Evaluator
from beam_ray.search.sweep.trial import Brief

TRIALS_SHARE = 0.7  # of what the baseline leaves; the rest races their proposals and verifies
ANCHOR_SHARE = 0.55  # of the trials' money
FEWEST_TRIALS, MOST_TRIALS, PASSES_PER_TRIAL = 4, 12, 0.75  # when the user names no number
MOST_PASSES_PER_TRIAL = 2.0  # a generous budget is a limit, and not a target


class Funds(NamedTuple):
    """Amounts are shares of the budget."""

    trials: int
    pool: float
    reserve: float

    @classmethod
    def of(cls, evaluator: Evaluator, trials: int | None) -> Funds:
        pool, one_pass = TRIALS_SHARE * evaluator.available, evaluator.one_pass
        if trials is None:
            fed = int(pool / (PASSES_PER_TRIAL * one_pass)) if one_pass else MOST_TRIALS
            trials = min(max(fed, FEWEST_TRIALS), MOST_TRIALS)
        pool = min(pool, (trials + 1) * MOST_PASSES_PER_TRIAL * one_pass)
        return cls(trials, pool, evaluator.left - pool)

    def brief(self, number: int, settings: dict[str, Any], committed: float) -> Brief:
        """`committed` is what ended trials used and running ones may use: a stopped trial's money goes to the next."""
        free = max(0.0, self.pool - committed)
        brief = Brief(number, settings, free / (self.trials - number + 1), self.reserve)
        return brief._replace(allowance=max(brief.allowance, ANCHOR_SHARE * free)) if brief.is_anchor else brief
