"""Spends the budget on a strategy's behalf."""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

import numpy as np

from beam_ray.core.plan import Call, Plan
from beam_ray.core.usage import Cost
from beam_ray.data.cases import Case
from beam_ray.engine.runner import Answer, Job
from beam_ray.engine.scheduler import Turn
from beam_ray.models.ledger import Budget
from beam_ray.programs.team.config import OptimizationConfig
from beam_ray.search.evidence import Evidence
from beam_ray.search.forecast import Forecast
from beam_ray.search.space import Space

SMALLEST_STEP = 3  # groups; the last crumbs of an allowance would leave the endpoint all but idle
ODDS_OF_A_FURTHER_CALL = 0.4  # under a stopping rule
Run = tuple[Plan, int, int]  # plan, case, sample


class Lab(Protocol):
    """Where jobs run: a Runner, or a driver actor."""

    async def measure(self, jobs: Sequence[Job], width: int | None = None, /) -> list[Answer]: ...
    async def allowance(self, step: str, at_most: float, /) -> float: ...


class Evaluator:
    """Amounts are shares of the budget. The ledger holds the hard limit; this plans, so as not to run into it.

    Every choice follows from the seed and the replies, and none from timing.
    """

    def __init__(
        self, lab: Lab, space: Space, cases: Sequence[Case], settings: OptimizationConfig, budget: Budget
    ) -> None:
        self.lab, self.space, self.settings, self.budget = lab, space, settings, budget
        self.dice = np.random.default_rng(settings.seed)
        self.cases = [cases[i] for i in self.dice.permutation(len(cases))]
        self.labels = [case.answer for case in self.cases]
        self.agreement = self.labels[0] is None  # then the full team's outputs stand in for labels
        self.evidence = Evidence(space.full, len(cases), settings)
        self.transcripts: dict[int, list[Turn]] = {}  # of the team as written, by case
        self.forecast = Forecast(space, [])
        self.repeaters: frozenset[int] = frozenset()  # agents that give the same reply to the same prompt
        self.failures: Counter[str] = Counter()
        self.first_error: str | None = None
        self.left = 1.0
        self.width: int | None = None  # tasks in flight, where the endpoint's limit is not the only one
        self.on_step: Callable[[], None] | None = None
        self._floor = self._foreseen = self._spent = 0.0
        self._exhausted = False
        self._history = repr((space.fingerprint, settings, budget, [(case.key, case.answer) for case in cases]))
        self._signatures: dict[Hashable, int] = {}
        self._prices: dict[Plan, dict[Call, tuple[int, float]]] = {}
        self._paid_for: defaultdict[tuple[int, int], set[int]] = defaultdict(set)

    @property
    def size(self) -> int:
        return self.evidence.cases

    @property
    def available(self) -> float:
        return 0.0 if self._exhausted else max(0.0, self.left - self._floor)

    @property
    def one_pass(self) -> float:
        """What the team as written costs on all cases."""
        return self.size * self._markup * self.budget.share(self.forecast.whole)

    @contextmanager
    def spending(self, share: float, passes: float = np.inf) -> Iterator[None]:
        """Within this block, spend at most this share of what is available, and at most so many passes."""
        amount = share * self.available
        before, self._floor = (
            self._floor,
            self.left - (min(amount, passes * self.one_pass) if passes < np.inf else amount),
        )
        try:
            yield
        finally:
            self._floor = before

    def narrow(self, labels: dict[int, str]) -> None:
        """Go on with these cases only, under these labels. It comes before any run is scored."""
        renumbered = {old: new for new, old in enumerate(sorted(labels))}
        self.cases, self.labels = [self.cases[old] for old in renumbered], [labels[old] for old in renumbered]
        self.transcripts = {renumbered[old]: turns for old, turns in self.transcripts.items() if old in labels}
        paid_for = {(renumbered[old], sample): paid for (old, sample), paid in self._paid_for.items() if old in labels}
        self._paid_for = defaultdict(set, paid_for)
        self.evidence.cases = len(labels)

    def learn_costs(self) -> None:
        self.forecast, self._prices = Forecast(self.space, self.transcripts.values()), {}

    def share_of(self, part: Plan | Cost) -> float:
        """The forecast cost of a plan or a part of one, as a share of the full team's."""
        measure = int(self.settings.minimize == "cost")
        if whole := self.forecast.whole[measure]:
            return (self.forecast.plan(part) if isinstance(part, Plan) else part)[measure] / whole
        return len(part.reads) / len(self.space.full.reads) if isinstance(part, Plan) else 0.0

    def repeats_itself(self, plan: Plan) -> bool:
        return all(call.agent in self.repeaters for call in plan.turns)

    async def measure(self, plans: Sequence[Plan], cases: int | None = None, sample: int = 0) -> None:
        """Run these plans on the first so many cases, or on as many of them as can be paid for."""
        await self.run([self._missing(plans, [case], sample) for case in range(min(cases or self.size, self.size))])

    def affordable(self, plans: Iterable[Plan], cases: int, sample: int = 0) -> list[Plan]:
        """Those of the plans, taken in order, that can be measured on so many cases. Free ones always can."""
        chosen, room = [], self.available
        planned: defaultdict[tuple[int, int], set[int]] = defaultdict(set)
        for plan in plans:
            runs = self._missing([plan], range(min(cases, self.size)), sample)
            if (price := self._price(runs, planned, commit=False)) <= room:
                self._price(runs, planned)
                chosen.append(plan)
                room -= price
        return chosen

    async def run(self, groups: Sequence[Sequence[Run]]) -> list[tuple[Run, Answer]]:
        """Run the groups in order while the money lasts. A group is run whole or not at all."""
        waiting, done = [group for group in groups if group], []
        at_first = self.left
        while waiting:
            planned: defaultdict[tuple[int, int], set[int]] = defaultdict(set)
            taken, total = 0, 0.0
            while taken < len(waiting) and total + (price := self._price(waiting[taken], planned)) <= self.available:
                taken, total = taken + 1, total + price
            if not taken or (self.left < at_first and taken < min(SMALLEST_STEP, len(waiting))):
                break
            done += await self._step([run for group in waiting[:taken] for run in group], total)
            waiting = waiting[taken:]
        return done

    async def _step(self, runs: list[Run], price: float) -> list[tuple[Run, Answer]]:
        order: dict[Plan, int] = {}
        # Plans share calls. Side by side on one case they would wait for each other, and leave the endpoint idle.
        runs.sort(key=lambda run: order.setdefault(run[0], len(order)))
        answers = await self.lab.measure([self.job(*run) for run in runs], self.width)
        paid = Cost()
        for (plan, case, sample), answer in zip(runs, answers, strict=True):
            paid = paid.plus(answer.paid)
            prices = self._prices_of(plan)
            self._paid_for[case, sample].update([prices[turn.call][0] for turn in answer.turns if turn.call in prices])
            if answer.failed_agent:
                self.failures[answer.failed_agent] += 1
                self.first_error = self.first_error or answer.error
            elif answer.error and not answer.too_large:
                self._exhausted = True
                continue
            if self.labels[case] is not None and sample >= 0:
                self.evidence.add(plan, case, sample, answer)
            if answer.output is not None and plan == self.space.full:
                self.transcripts.setdefault(case, answer.turns)
        outcomes = [
            (case, answer.score, answer.cost.tokens) for (_, case, _), answer in zip(runs, answers, strict=True)
        ]
        before = self.left
        await self.read_meter(repr(outcomes), self.left - self.budget.share(paid))
        if price:
            self._foreseen, self._spent = self._foreseen + price / self._markup, self._spent + before - self.left
        if self.on_step:
            self.on_step()
        return list(zip(runs, answers, strict=True))

    async def read_meter(self, news: str, at_most: float) -> None:
        self._history = hashlib.sha256(f"{self._history}{news}".encode()).hexdigest()
        self.left = await self.lab.allowance(self._history, at_most)

    def job(self, plan: Plan, case: int, sample: int) -> Job:
        inputs, scope = self.cases[case].values, self.cases[case].key
        return Job(inputs, scope, plan, sample, self.labels[case], self.agreement)

    def _missing(self, plans: Iterable[Plan], cases: Iterable[int], sample: int) -> list[Run]:
        return [(plan, case, sample) for case in cases for plan in plans if not self.evidence.has(plan, case, sample)]

    @property
    def _markup(self) -> float:
        """Retries, a judge and unreported usage are charged too."""
        return max(1.0, self._spent / self._foreseen) if self._foreseen else 1.0

    def _price(self, runs: Iterable[Run], planned: dict[tuple[int, int], set[int]], commit: bool = True) -> float:
        """Of the calls that are neither paid for nor already planned."""
        total = 0.0
        for plan, case, sample in runs:
            paid, coming = self._paid_for[case, sample], planned[case, sample]
            for call, (signature, price) in self._prices_of(plan).items():
                if signature not in paid and signature not in coming:
                    total += price if not plan.stop or call in plan.certain else price * ODDS_OF_A_FURTHER_CALL
                    if commit:
                        coming.add(signature)
        return total * self._markup

    def _prices_of(self, plan: Plan) -> dict[Call, tuple[int, float]]:
        """Each call's signature and price. Calls with one signature have the same prompt, whatever their plan."""
        if (prices := self._prices.get(plan)) is None:
            prices = self._prices[plan] = {}
            for call, reads in plan.turns.items():
                lineage = call, tuple(prices[source][0] for source in reads) if self.space.shares_calls else plan
                signature = self._signatures.setdefault(lineage, len(self._signatures))
                prices[call] = signature, self.budget.share(self.forecast.call(call, reads))
        return prices
