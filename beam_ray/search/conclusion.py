"""From the evidence and the verdict to a Finding. Nothing here costs a token."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from beam_ray.core.plan import Call, Plan
from beam_ray.search import shapes
from beam_ray.search.evaluator import Evaluator
from beam_ray.search.evidence import DEPTH, SCORE, TOKENS, USD, Evidence
from beam_ray.search.finding import Contrast, Finding, Point
from beam_ray.search.intervals import Interval, cases_needed, interval
from beam_ray.search.space import Space
from beam_ray.search.verdict import Verdict, has_nothing_to_lose
from beam_ray.search.worth import credible, infer_worth

MOST_DIFFERENCES, MOST_REPLAYED = 12, 200


def yardsticks(space: Space) -> tuple[list[Plan], Plan | None]:
    """Each kind of member alone, and a plain vote of all members."""
    calls = [Call(0, agent) for agent in range(len(space.names))]
    alone = [shapes.alone(calls[space.identities.index(kind)]) for kind in dict.fromkeys(space.identities)]
    return alone, shapes.vote(calls) if space.extract and len(calls) > 1 else None


async def conclude(evaluator: Evaluator, proposed: Sequence[Plan], verdict: Verdict) -> Finding:
    evidence, space, full = evaluator.evidence, evaluator.space, evaluator.space.full
    finding = Finding(
        plan=verdict.plan if verdict.adopted and verdict.plan else full,
        reason=_reason(evaluator, proposed, verdict),
        metric="agreement" if evaluator.agreement else "accuracy",
        cases=evidence.paired(full),
        optimism=verdict.optimism,
        plans_tried=len(evidence.records) - 1,
        failures=dict(evaluator.failures),
        first_error=evaluator.first_error,
    )
    if not finding.cases:
        return finding
    finding.original = _point(evidence, full, Interval(0.0, 0.0, 0.0))
    finding.best = _point(evidence, verdict.plan, verdict.gain) if verdict.plan else None
    if finding.reason == "undecided" and verdict.plan:
        variance = float(np.nanvar(evidence.differences(verdict.plan)))
        finding.cases_needed = max(
            cases_needed(variance, evaluator.settings.max_loss / 100), math.ceil(1.5 * finding.cases)
        )
    finding.frontier = _frontier(evidence, proposed, verdict, finding.original)
    members, vote = yardsticks(space)
    member = max(filter(evidence.paired, members), key=evidence.gain, default=None)
    finding.best_member = _point(evidence, member) if member else None
    finding.plain_vote = _point(evidence, vote) if vote and evidence.paired(vote) else None
    finding.speaker_changed = space.changes_speaker(finding.plan)

    worth = infer_worth(evaluator, full, 1000, evaluator.settings.use_mcmc)
    finding.edge_worth = {edge: credible(draws) for edge, draws in worth.edges.items()}
    finding.agent_worth = {agent: credible(draws) for agent, draws in worth.agents.items()}
    finding.notes |= {"mcmc": worth.diagnostics} if worth.diagnostics else {}
    turns = [turn for turns in evaluator.transcripts.values() for turn in turns]
    finding.unmetered = sorted({turn.call.agent for turn in turns if turn.reply.estimated})
    finding.cut_replies = sum(turn.reply.cut for turn in turns) / max(1, len(turns))
    await _contrast(evaluator, finding)
    return finding


def _reason(evaluator: Evaluator, proposed: Sequence[Plan], verdict: Verdict) -> str:
    evidence, max_loss = evaluator.evidence, evaluator.settings.max_loss / 100
    if verdict.adopted:
        return "adopted"
    if not evidence.paired(evidence.full):
        return "budget"
    if has_nothing_to_lose(evidence.mean(evidence.full), max_loss):
        return "unscored"
    if verdict.plan:
        return "worse" if verdict.gain.high < 0 or verdict.gain.estimate < -max_loss else "undecided"
    cheaper = [plan for plan in proposed if plan != evidence.full]
    if not cheaper:
        return "no_candidate"
    return "worse" if all(interval(evidence.differences(plan)).high < 0 for plan in cheaper) else "budget"


def _point(evidence: Evidence, plan: Plan, gain: Interval | None = None) -> Point:
    gain = gain or interval(evidence.differences(plan))
    usd = evidence.mean(plan, USD)
    return Point(
        plan=plan,
        cases=evidence.paired(plan),
        score=min(1.0, max(0.0, evidence.mean(evidence.full, SCORE) + gain.estimate)),
        gain=gain,
        token_share=evidence.share(plan, TOKENS),
        cost_share=evidence.share(plan),
        tokens=evidence.mean(plan, TOKENS),
        usd=None if math.isnan(usd) else usd,
        depth=evidence.mean(plan, DEPTH),
    )


def _frontier(evidence: Evidence, proposed: Sequence[Plan], verdict: Verdict, original: Point) -> list[Point]:
    """Each plan that is more accurate than every cheaper one. They were chosen too, so they are corrected alike."""
    points = [original]
    for plan in dict.fromkeys(filter(evidence.is_complete, proposed)):
        optimism = verdict.optimisms.get(plan, verdict.optimism)
        corrected = Interval(*(max(-1.0, end - optimism) for end in interval(evidence.differences(plan))))
        if plan != evidence.full:
            points.append(_point(evidence, plan, verdict.gain if plan == verdict.plan else corrected))
    frontier, best = [], -original.score  # a plan that scores nothing is no choice
    for point in sorted(points, key=lambda point: (point.cost_share, -point.gain.estimate)):
        if point.gain.estimate > best or (verdict.adopted and point.plan == verdict.plan):
            frontier.append(point)
            best = max(best, point.gain.estimate)
    return frontier


async def _contrast(evaluator: Evaluator, finding: Finding) -> None:
    """Replay stored runs of both teams, for their transcripts and for where their tokens go."""
    evidence, sides = evaluator.evidence, (evaluator.space.full, finding.plan)
    done = [case for case in range(evidence.cases) if all(evidence.records[plan].runs.get((case, 0)) for plan in sides)]
    cases = done[:MOST_REPLAYED]
    before, after = [await evaluator.lab.measure([evaluator.job(plan, case, 0) for case in cases]) for plan in sides]
    for name, answers in ("before", before), ("after", after):
        tokens: Counter[int] = Counter()
        for turn in (turn for answer in answers for turn in answer.turns):
            tokens[turn.call.agent] += turn.reply.tokens
        finding.tokens_by_agent[name] = {agent: total / len(answers) for agent, total in tokens.items()}
    if finding.adopted:
        contrasts = [
            Contrast(evaluator.cases[case].inputs, evaluator.cases[case].answer, old, new)
            for case, old, new in zip(cases, before, after, strict=True)
        ]
        finding.example = next(iter(contrasts), None)
        finding.differences = [each for each in contrasts if each.before.score != each.after.score][:MOST_DIFFERENCES]
