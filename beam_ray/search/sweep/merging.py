"""Pooling the logits that trials have learnt."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

Logits = dict[str, float]


class Push(NamedTuple):
    trial: int
    step: int
    logits: Logits
    runs: int  # all that the trial has learnt from so far


class Merged(NamedTuple):
    version: int  # the number of distinct pushes behind it
    logits: Logits  # empty until some trial has evidence


class Merger:
    """Each trial's latest push counts, weighted by its runs."""

    def __init__(self) -> None:
        self.merged = Merged(0, {})
        self._latest: dict[int, Push] = {}
        self._answers: dict[tuple[int, int], Merged] = {}

    def has_seen(self, push: Push) -> bool:
        return (push.trial, push.step) in self._answers

    def push(self, push: Push) -> Merged:
        """A repeated push changes nothing and gets its first answer, so a restarted trial retraces its paid steps."""
        if not self.has_seen(push):
            self._latest[push.trial] = max(push, self._latest.get(push.trial, push), key=lambda each: each.step)
            self.merged = self._answers[push.trial, push.step] = Merged(self.merged.version + 1, self._mean())
        return self._answers[push.trial, push.step]

    def _mean(self) -> Logits:
        sums: defaultdict[str, float] = defaultdict(float)
        weights: defaultdict[str, float] = defaultdict(float)
        for push in self._latest.values():
            for name, logit in push.logits.items():
                sums[name] += push.runs * logit
                weights[name] += push.runs
        return {name: sums[name] / weight for name, weight in weights.items() if weight}
