"""What a search over a graph found, as plain values and in words."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from beam_ray.integrations.langgraph.meter import OTHERS
from beam_ray.report.content import build_report
from beam_ray.report.summary import money, points, possible_loss

if TYPE_CHECKING:
    from beam_ray.data.cases import Examples
    from beam_ray.integrations.langgraph.lab import GraphLab
    from beam_ray.programs.settings import OptimizationConfig
    from beam_ray.search.finding import Finding

# The parts of a team's report that mean the same for a graph.
_SHARED = (
    *("verdict", "reason", "metric", "gain", "token_share", "spent_tokens", "spent_usd", "payback_answers"),
    *("cases", "cases_needed", "plans_tried", "scorer", "failures", "first_error", "warnings"),
)


def report_of(lab: GraphLab, examples: Examples, settings: OptimizationConfig, finding: Finding) -> dict[str, Any]:
    whole = build_report(lab.team, examples, settings, finding, lab.stack.ledger.spent, lab.stack.ledger.presumed)
    report = {key: whole[key] for key in _SHARED}
    for side, point in ("before", whole["original"]), ("after", whole["lean"]):
        by_node = whole["tokens_by_agent"].get(side, {})
        report[side] = point and {key: point[key] for key in ("score", "tokens", "usd")} | {"tokens_by_node": by_node}
    report["crashes"] = [{"skipped": lab.skipped(plan), "error": error} for plan, error in lab.crashes.items()]
    report["summary"] = whole["summary"]
    if finding.adopted:
        report["summary"] = [*_adopted(report, lab.skipped(finding.plan)), whole["summary"][-1]]
    used = whole["tokens_by_agent"].get("before", {})
    if silent := [name for name, tokens in used.items() if not tokens and name != OTHERS]:
        report["warnings"].append(f"No tokens were seen in {', '.join(silent)}, so skipping was not tried there.")
    for crash in report["crashes"]:
        if len(crash["skipped"]) == 1:
            report["warnings"].append(
                f"Without {crash['skipped'][0]} the graph crashes ({crash['error']}). If a default would do in its "
                "place, give it as on_skip."
            )
    return report


def _adopted(report: dict[str, Any], skipped: list[str]) -> list[str]:
    before, after, gain = report["before"], report["after"], report["gain"]
    return [
        f"Skip {', '.join(skipped)}: the graph then uses {report['token_share']:.1%} of the tokens.",
        f"A run takes {money(after['tokens'], after['usd'])} in place of {money(before['tokens'], before['usd'])}.",
        f"{report['metric'].capitalize()} on {report['cases']:,} cases is {after['score']:.1f} against "
        f"{before['score']:.1f}: {points(gain)}. {possible_loss(gain)}",
    ]
