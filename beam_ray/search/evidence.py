"""What has been measured so far."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from beam_ray.core.plan import Plan
from beam_ray.engine.runner import Answer
from beam_ray.programs.team.config import OptimizationConfig
from beam_ray.search.intervals import Floats, mean_and_error, merit

SCORE, TOKENS, USD, CALLS, DEPTH = range(5)


@dataclass
class Record:
    """One plan's runs, by case and sample. A failed run is None: it was tried, and says nothing."""

    runs: dict[tuple[int, int], tuple[float, ...] | None] = field(default_factory=dict)
    _by_case: Floats | None = None

    def by_case(self, cases: int) -> Floats:
        """Each measure's mean over a case's samples, as measures x cases. NaN where there is no run."""
        if self._by_case is None or self._by_case.shape[1] != cases:
            done = [(case, *run) for (case, _), run in self.runs.items() if run and case < cases]
            table = np.array(done, dtype=float).reshape(-1, 6)
            where = table[:, 0].astype(int)
            counts = np.bincount(where, minlength=cases)
            sums = np.array([np.bincount(where, column, cases) for column in table[:, 1:].T], dtype=float)
            self._by_case = sums / np.where(counts, counts, np.nan)
        return self._by_case


class Evidence:
    def __init__(self, full: Plan, cases: int, settings: OptimizationConfig) -> None:
        self.full, self.cases, self.cost_weight = full, cases, settings.cost_weight
        self._cost = USD if settings.minimize == "cost" else TOKENS
        self.records: dict[Plan, Record] = {full: Record()}

    def add(self, plan: Plan, case: int, sample: int, answer: Answer) -> None:
        record = self.records.setdefault(plan, Record())
        measures = (answer.score, *answer.cost, len(answer.turns), answer.depth)
        record.runs[case, sample] = None if answer.score is None else measures  # type: ignore[assignment]
        record._by_case = None

    def absorb(self, other: Evidence) -> None:
        """Take in the runs of another search over the same cases."""
        for plan, theirs in other.records.items():
            self.records[plan] = Record(theirs.runs | self.records.get(plan, Record()).runs)

    def has(self, plan: Plan, case: int, sample: int) -> bool:
        return plan in self.records and (case, sample) in self.records[plan].runs

    def samples(self, plan: Plan) -> float:
        return len(self.records[plan].runs) / self.cases if plan in self.records else 0.0

    def by_case(self, plan: Plan, measure: int = SCORE) -> Floats:
        return self.records.get(plan, Record()).by_case(self.cases)[measure]

    def differences(self, plan: Plan, against: Plan | None = None) -> Floats:
        return self.by_case(plan) - self.by_case(against or self.full)

    def paired(self, plan: Plan) -> int:
        """The number of cases on which the plan can be set against the team as written."""
        return int(np.count_nonzero(~np.isnan(self.differences(plan))))

    def is_complete(self, plan: Plan) -> bool:
        """Measured on all cases, give or take a few failed calls. A plan that fails often is not."""
        return self.paired(plan) >= max(1, 0.95 * self.paired(self.full))

    def mean(self, plan: Plan, measure: int = SCORE) -> float:
        """Over the paired cases."""
        values = self.by_case(plan, measure)[~np.isnan(self.differences(plan))]
        return float(values.mean()) if len(values) else np.nan

    def gain(self, plan: Plan) -> float:
        known = self.differences(plan)[~np.isnan(self.differences(plan))]
        return float(known.mean()) if len(known) else 0.0

    def share(self, plan: Plan, measure: int | None = None) -> float:
        """The plan's cost as a share of the full team's. Where nothing is metered, calls are the cost."""
        paired = ~np.isnan(self.differences(plan))
        for column in (self._cost if measure is None else measure, CALLS):
            if whole := self.by_case(self.full, column)[paired].sum():
                return float(self.by_case(plan, column)[paired].sum() / whole)
        return 1.0

    def utility(self, plan: Plan, luck: float = 0.0) -> float:
        """How plans are ranked: by a cautious reading of the gain, less the cost. `luck` is added to the gain."""
        gain, error = mean_and_error(self.differences(plan))
        return float(merit(gain + luck - error)) - self.cost_weight * self.share(plan)
