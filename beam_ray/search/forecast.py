"""What a run will cost, judged from the team's replies so far."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

from beam_ray.core.plan import Call, Plan
from beam_ray.core.usage import Cost, Usage
from beam_ray.engine.scheduler import Turn
from beam_ray.search.space import Space

Reads = tuple[Call, ...]


class Forecast:
    def __init__(self, space: Space, runs: Iterable[list[Turn]]) -> None:
        """`runs` are of the team as written."""
        self._space = space
        written, own = defaultdict(list), defaultdict(list)
        reads = space.full.turns
        for turns in runs:
            length = {turn.call: turn.reply.completion_tokens for turn in turns}
            for call, reply, _ in turns:
                written[call.agent].append(reply.completion_tokens)
                own[call.agent].append(max(0, reply.prompt_tokens - sum(length[source] for source in reads[call])))
        self._written, self._own = _means(written, space.prices), _means(own, space.prices)
        self.whole = self.plan(space.full)

    def call(self, call: Call, reads: Reads = ()) -> Cost:
        read = self._own[call.agent] + sum(self._written[source.agent] for source in reads)
        return self._bill(call, read, self._written[call.agent])

    def message(self, source: Call, target: Call) -> Cost:
        return self._bill(target, self._written[source.agent], 0)

    def plan(self, plan: Plan) -> Cost:
        """As if no stopping rule fired."""
        bills = [self.call(call, reads) for call, reads in plan.turns.items()]
        return Cost(sum(bill.tokens for bill in bills), sum(bill.usd for bill in bills))

    def _bill(self, call: Call, read: float, written: float) -> Cost:
        return self._space.prices[call.agent].uncached(Usage(round(read), round(written)))


def _means(values: dict[int, list[int]], agents: Iterable[int]) -> dict[int, float]:
    """An agent that has not spoken is taken to be like the others."""
    everyone = [value for seen in values.values() for value in seen] or [0]
    return {agent: fmean(values.get(agent) or everyone) for agent in agents}
