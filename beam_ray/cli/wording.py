"""What each command says when it ends."""

from __future__ import annotations

import math
import textwrap
from pathlib import Path
from typing import Any

from beam_ray.api.estimate import TYPICAL_REPLY, Estimate
from beam_ray.api.run import RunSummary
from beam_ray.report.summary import by_class, failed_runs, money, points, possible_loss


def of_search(report: dict[str, Any], out: Path) -> list[str]:
    lines = list(report["summary"])
    if change := report["speaker_change"]:
        for side in ("before", "after"):
            lines += [
                "",
                f"An output {side}:",
                textwrap.indent(_excerpt(change["example"][side]["output"] or ""), "    "),
            ]
    rivals = {"the team as written": "original", "best single member": "best_member", "plain vote": "plain_vote"}
    rows = [(name, report[key]) for name, key in rivals.items() if report[key]]
    rows += [
        (point["file"] + " (chosen)" * point["chosen"], point)
        for point in report["frontier"]
        if point["cost_share"] < 1
    ]
    if rows:
        lines += ["", f"{'':28}{report['metric']:>10}{'tokens':>9}{'depth':>7}{'cases':>7}"]
        lines += [f"{name:28}{p['score']:10.1f}{p['token_share']:9.1%}{p['depth']:7}{p['cases']:7}" for name, p in rows]
    warnings = [f"Note: {warning}" for warning in report["warnings"]]
    warnings += _presumed(report["presumed_tokens"], report["presumed_usd"])
    return [*lines, "", *warnings, f"The team is in {out / 'team.json'}, and the report in {out / 'report.html'}."]


def _excerpt(text: str) -> str:
    return text if len(text) <= 400 else f"{text[:200]} [...] {text[-200:]}"


def of_run(summary: RunSummary, out: Path) -> list[str]:
    answered = summary.rows - summary.failed
    each = summary.tokens / summary.rows
    lines = [f"Answered {answered:,} of {summary.rows:,} rows in {out}, at {each:,.0f} tokens a row."]
    if summary.score is not None:
        lines.append(f"The score is {100 * summary.score:.1f} on {summary.scored:,} labelled rows.")
    lines.append(f"This run paid for {money(summary.paid.tokens, summary.paid.dollars)}.")
    if summary.spent.tokens != summary.paid.tokens:
        lines.append(f"All runs with this --out have spent {money(summary.spent.tokens, summary.spent.dollars)}.")
    lines += _presumed(summary.presumed.tokens, summary.presumed.dollars)
    if summary.failures:
        counts = ", ".join(f"{agent}: {count:,}" for agent, count in summary.failures.items())
        lines.append(f"{summary.failures.total():,} rows failed ({counts}). The same command tries them again.")
    if summary.over_budget:
        lines.append(f"The budget did not cover {summary.over_budget:,} rows. Raise it and run the same command.")
    if summary.first_error:
        lines.append(f"The first error: {summary.first_error}")
    if summary.cut:
        lines.append(f"Note: {summary.cut.total():,} replies were cut at max_tokens ({', '.join(summary.cut)}).")
    if summary.unmetered:
        lines.append(f"Note: {', '.join(sorted(summary.unmetered))} did not always report usage.")
    if summary.previous:
        lines.append(f"Note: the earlier answers were moved to {summary.previous}.")
    return lines


def of_comparison(result: dict[str, Any]) -> list[str]:
    verdicts = {
        "better": "B is better than A.",
        "as_good": "B is as good as A.",
        "worse": f"B is worse than A: {result['fault']}." if result["fault"] else "B is worse than A.",
        "undecided": f"These cases cannot rule out that B is over {result['max_loss']:g} points worse than A.",
    }
    metric = "Agreement with A" if result["metric"] == "agreement" else "Accuracy"
    scores, tokens, gain = result["scores"], result["tokens"], result["gain"]
    lines = [
        verdicts[result["verdict"]],
        f"{metric} on {result['cases']:,} cases is {scores['b']:.1f} against {scores['a']:.1f}: {points(gain)}.",
        possible_loss(gain),
        *by_class(result["classes"]),
        f"An answer takes {money(tokens['b'], result['usd']['b'])} against {money(tokens['a'], result['usd']['a'])}.",
        f"The comparison spent {money(result['spent_tokens'], result['spent_usd'])}.",
        *_presumed(result["presumed_tokens"], result["presumed_usd"]),
    ]
    return lines + ([f"Note: {failed_runs(result['failures'])}"] if result["failures"] else [])


def of_estimate(estimate: Estimate) -> list[str]:
    typical, longest, budget = estimate.typical, estimate.longest, estimate.budget
    in_dollars = f", or --budget-usd {math.ceil(100 * budget.usd) / 100:.2f}" if budget.dollars else ""
    lines = [
        f"One pass over {estimate.rows:,} rows makes up to {estimate.calls:,} calls.",
        f"With replies of {TYPICAL_REPLY} tokens, that is about {money(typical.tokens, typical.dollars)}.",
        f"If every reply ran to max_tokens, it would be about {money(longest.tokens, longest.dollars)}.",
        f"This budget is enough even then: --budget-tokens {budget.tokens}{in_dollars}. Only what is used is paid for.",
    ]
    if estimate.functions:
        lines.append(
            f"What {', '.join(estimate.functions)} may spend is in the budget alone, at llm.max_tokens for a call. "
            "Raise that for a function that spends more."
        )
    return [*lines, "No model was called."]


def _presumed(tokens: int, usd: float | None) -> list[str]:
    said = f"Note: {money(tokens, usd)} of the bill are only presumed, for calls that reported no usage."
    return [said] if tokens else []
