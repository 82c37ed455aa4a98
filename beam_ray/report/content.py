"""report.json. Scores and gains are in points, from 0 to 100."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from beam_ray.core.plan import Call, Plan
from beam_ray.core.usage import Cost
from beam_ray.engine.runner import Answer
from beam_ray.programs.team.config import OptimizationConfig
from beam_ray.programs.team.storage import plan_to_json
from beam_ray.programs.team.team import Team
from beam_ray.report.summary import summarise, warn

if TYPE_CHECKING:
    from beam_ray.api.inputs import Examples
    from beam_ray.search.finding import Contrast, Finding, Point

FORMAT, FORMAT_VERSION = "beam-ray report", 1


def build_report(
    team: Team, examples: Examples, settings: OptimizationConfig, finding: Finding, spent: Cost, presumed: Cost
) -> dict[str, Any]:
    names = [node.id for node in team.members]
    lean = finding.best if finding.adopted else finding.original

    def agent(number: int) -> str:
        return team.node(Call(number, number) if number < 0 else Call(0, number)).id

    def call(turn: Call) -> str:
        return f"{names[turn.agent]}@{turn.round + 1}" if turn.agent >= 0 else "(decision)"

    report: dict[str, Any] = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "verdict": "adopted" if finding.adopted else "kept_original",
        "reason": finding.reason,
        "metric": finding.metric,
        "gain": lean.gain.in_points() if lean else {"estimate": 0.0, "low": 0.0, "high": 0.0},
        "selection_correction": round(100 * finding.optimism, 2),
        "token_share": round(lean.token_share, 4) if lean else 1.0,
        "spent_tokens": spent.tokens,
        "spent_usd": spent.dollars,
        "presumed_tokens": presumed.tokens,
        "presumed_usd": presumed.dollars,
        "payback_answers": _payback(finding, settings, spent),
        "settings": settings.model_dump(mode="json", exclude_none=True),
        "scorer": team.scorer.name if team.scorer else "judge",
        "cases": finding.cases,
        "cases_needed": finding.cases_needed,
        "data": {"usable": len(examples.cases), "duplicates": examples.duplicates, "unlabelled": examples.unlabelled},
        "plans_tried": finding.plans_tried,
        "agents": [{"name": node.id, "model": node.settings.model_name, "keep": node.keep} for node in team.members],
        "rounds": team.config.num_rounds,
        "plans": {"before": plan_to_json(team.full, names), "after": plan_to_json(finding.plan, names)},
        "original": _point(team, finding.original),
        "lean": _point(team, lean),
        "closest": None if finding.adopted else _point(team, finding.best),
        "best_member": _point(team, finding.best_member),
        "plain_vote": _point(team, finding.plain_vote),
        "frontier": [
            {**(_point(team, point) or {}), "chosen": point.plan == finding.plan} for point in finding.frontier
        ],
        "tokens_by_agent": {
            side: {agent(number): round(tokens, 1) for number, tokens in sorted(by_agent.items())}
            for side, by_agent in finding.tokens_by_agent.items()
        },
        "worth": {
            "agents": [{"name": names[number], **worth.in_points()} for number, worth in finding.agent_worth.items()],
            "edges": [
                {"from": call(edge.source), "to": call(edge.target), "kind": edge.kind, **worth.in_points()}
                for edge, worth in finding.edge_worth.items()
            ],
        },
        "speaker_change": None,
        "differences": [_contrast(team, contrast) for contrast in finding.differences],
        "failures": finding.failures,
        "first_error": finding.first_error,
        "unmetered": [agent(number) for number in finding.unmetered],
        "cut_replies": round(finding.cut_replies, 4),
        **finding.notes,
    }
    if finding.speaker_changed and finding.example:
        speakers = {"before": speaker(team, team.full), "after": speaker(team, finding.plan)}
        report["speaker_change"] = speakers | {"example": _contrast(team, finding.example)}
    return report | {"summary": summarise(report), "warnings": warn(report)}


def describe(team: Team, plan: Plan) -> str:
    calls, messages = len(plan.turns), len(plan.messages)
    counts = f"{calls:,} call{'s' * (calls != 1)}, {messages:,} message{'s' * (messages != 1)}"
    return f"{'up to ' * bool(plan.stop)}{counts}; the answer comes from {speaker(team, plan)}"


def speaker(team: Team, plan: Plan) -> str:
    """Who gives the final answer, in words."""
    voters = ", ".join(dict.fromkeys(team.node(call).id for call in plan.heard))
    who = {"reference": "the decision model", "majority": f"a vote of {voters}", "direct": voters}[plan.decision]
    if not plan.stop:
        return who
    if plan.polls_its_voters:
        return f"{who} that stops at a lead of {plan.stop.lead}"
    panel = ", ".join(dict.fromkeys(team.node(call).id for call in plan.stop.panel))
    return f"{panel} when one answer leads by {plan.stop.lead}, and otherwise from {who}"


def _point(team: Team, point: Point | None) -> dict[str, Any] | None:
    if point is None:
        return None
    return {
        "description": describe(team, point.plan),
        "cases": point.cases,
        "score": round(100 * point.score, 2),
        "gain": point.gain.in_points(),
        "token_share": round(point.token_share, 4),
        "cost_share": round(point.cost_share, 4),
        "tokens": round(point.tokens, 1),
        "usd": point.usd,
        "depth": point.plan.depth,
        "mean_depth": round(point.depth, 2),
    }


def _payback(finding: Finding, settings: OptimizationConfig, spent: Cost) -> int | None:
    before, after = finding.original, finding.best
    if not (finding.adopted and before and after):
        return None
    if settings.minimize == "cost" and before.usd is not None and after.usd is not None and spent.dollars is not None:
        bill, saving = spent.usd, before.usd - after.usd
    else:
        bill, saving = spent.tokens, before.tokens - after.tokens
    return math.ceil(bill / saving) if saving > 0 else None


def _contrast(team: Team, contrast: Contrast) -> dict[str, Any]:
    def side(answer: Answer) -> dict[str, Any]:
        turns = [{"call": team.name(turn.call), "text": turn.reply.text} for turn in answer.turns]
        return {"output": answer.output, "prediction": answer.prediction, "score": answer.score, "turns": turns}

    return {
        "inputs": contrast.inputs,
        "label": contrast.label,
        "before": side(contrast.before),
        "after": side(contrast.after),
    }
