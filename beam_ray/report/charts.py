"""Where the marks of each chart go. Places are percentages, so a chart fits any screen without shrinking its text."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from beam_ray.core.plan import DECIDER_ID
from beam_ray.report.summary import Report

MAX_MESSAGES = 500


class Scale(NamedTuple):
    ticks: list[float]  # the first and the last are its ends
    is_log: bool = False

    @classmethod
    def linear(cls, values: Iterable[float]) -> Scale:
        """Round ticks, about five of them, that cover the values."""
        low, *_, high = sorted([*values] * 2)
        span = high - low or 1
        unit = 10.0 ** math.floor(math.log10(span / 5))
        step = next(unit * size for size in (1, 2, 5, 10) if unit * size * 5 >= span)
        first = math.floor(low / step)
        return cls([round(n * step, 9) for n in range(first, max(first + 1, math.ceil(high / step)) + 1)])

    @classmethod
    def of_shares(cls, shares: list[float]) -> Scale:
        """Logarithmic where the cheap plans would otherwise crowd at one end."""
        if not 0 < min(shares) < 0.15 * max(shares):
            return cls.linear([0, *shares])
        ticks = [
            size * 10.0**power
            for power in range(-5, 6)
            for size in ((1, 3) if min(shares) > 0.003 * max(shares) else (1,))
        ]
        low, high = max(t for t in ticks if t <= min(shares)), min(t for t in ticks if t >= max(shares))
        return cls([tick for tick in ticks if low <= tick <= high], is_log=True)

    def at(self, value: float, upward: bool = False) -> str:
        low, high = self.ticks[0], self.ticks[-1]
        value = min(high, max(low, value))
        part = math.log(value / low, high / low) if self.is_log else (value - low) / (high - low)
        return f"{100 * (1 - part if upward else part):.1f}%"


class Mark(NamedTuple):
    kind: str  # lean, original, baseline or other
    names: list[str]
    point: dict[str, Any]
    low: float  # the interval of its gain, laid around its score
    high: float


class Tradeoff(NamedTuple):
    marks: list[Mark]
    x: Scale
    y: Scale


def tradeoff(report: Report) -> Tradeoff | None:
    """Cost against score. A plan with several roles, such as a baseline that was adopted, gets one mark."""
    if not (original := report["original"]):
        return None
    noun = report.get("program", "team")
    roles = [
        ("lean", f"Lean {noun}", report["lean"] if report["verdict"] == "adopted" else None),
        ("original", f"{noun.capitalize()} as written", original),
        ("other", "Closest plan", report["closest"]),
        ("baseline", "Best single member", report["best_member"]),
        ("baseline", "Plain vote", report["plain_vote"]),
        *(("other", point.get("file", "On the frontier"), point) for point in report["frontier"]),
    ]
    marks: dict[tuple[str, float], Mark] = {}
    for kind, name, point in roles:
        if point:
            low, high = (min(100, max(0, original["score"] + point["gain"][end])) for end in ("low", "high"))
            mark = marks.setdefault((point["description"], point["tokens"]), Mark(kind, [], point, low, high))
            mark.names.append(name)
    floor = max(0, original["score"] - report["settings"]["max_loss"])
    return Tradeoff(
        list(marks.values()),
        Scale.of_shares([mark.point["cost_share"] for mark in marks.values()]),
        Scale.linear([floor, *(end for mark in marks.values() for end in (mark.low, mark.high))]),
    )


def spending(report: Report) -> list[tuple[str, float, float]]:
    """Each agent's tokens per answer, before and after. Empty if none were counted."""
    before, after = (report["tokens_by_agent"].get(side, {}) for side in ("before", "after"))
    names = [agent["name"] for agent in report["agents"]] + [DECIDER_ID] * (DECIDER_ID in before | after)
    rows = [(name, before.get(name, 0), after.get(name, 0)) for name in names]
    rows = [row for row in rows if any(row[1:]) or "calls" in report["plans"]["before"]]
    return rows if any(before.values()) or any(after.values()) else []


class Effect(NamedTuple):
    name: str
    is_kept: bool
    estimate: float
    low: float
    high: float


class Effects(NamedTuple):
    rows: list[Effect]
    scale: Scale
    left_out: int


def agent_worth(report: Report) -> Effects:
    plan = report["plans"]["after"]
    running = {call.rpartition("@")[0] for call in plan.get("calls", ())}
    running = running or {agent["name"] for agent in report["agents"]} - {*plan.get("skipped", ())}
    rows = [_effect(row["name"], row["name"] in running, row) for row in report["worth"]["agents"]]
    rows = [row for row in rows if not row.name.startswith("(")]  # such as a graph's other nodes, which are never cut
    return _effects(sorted(rows, key=lambda row: -row.estimate), len(rows))


def message_worth(report: Report) -> Effects:
    """The clearest effects first, whichever their sign."""
    if "calls" not in (plan := report["plans"]["after"]):
        return _effects([], 0)
    kept = {(source, target) for target, sources in plan["calls"].items() for source in sources}
    kept |= {(source, DECIDER_ID) for source in (*plan["heard"], *(plan["stop"]["panel"] if plan["stop"] else ()))}
    rows = [
        _effect(f"{row['from']} → {row['to']}", (row["from"], row["to"]) in kept, row)
        for row in report["worth"]["edges"]
    ]
    return _effects(sorted(rows, key=lambda row: -abs(row.estimate) / (row.high - row.low + 0.01)), MAX_MESSAGES)


def _effect(name: str, is_kept: bool, worth: dict[str, float]) -> Effect:
    """The model's tails know no limit, but nothing can move a score by over 100 points."""
    return Effect(name, is_kept, *(min(100, max(-100, worth[key])) for key in ("estimate", "low", "high")))


def _effects(rows: list[Effect], most: int) -> Effects:
    shown = rows[:most]
    scale = Scale.linear([0, *(end for row in shown for end in (row.low, row.high))])
    return Effects(shown, scale, len(rows) - len(shown))
