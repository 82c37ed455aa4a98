"""One answer in words: who said what, and what it cost."""

from __future__ import annotations

import textwrap

from beam_ray.core.trace import Trace
from beam_ray.programs.team.team import Team
from beam_ray.report.summary import money


def who_said_what(team: Team, answer: Trace) -> list[str]:
    """Each turn, after those that it read. Replies are indented, so that none can pass for another's heading."""
    turns, lines = {turn.call: turn for turn in answer.turns}, []
    for call, reads in team.plan.turns.items():
        if turn := turns.get(call):
            read = ", ".join(map(team.name, reads)) or "only the task"
            lines.append(f"{team.name(call)} read {read} ({turn.reply.tokens:,} tokens, {turn.seconds:.1f} s)")
            lines += [textwrap.indent(turn.reply.text.strip(), "    "), ""]
    if skipped := [team.name(call) for call in team.plan.turns if call not in turns]:
        lines += [f"{'No reply from' if answer.error else 'Not needed'}: {', '.join(skipped)}", ""]
    return lines if answer.output is None else [*lines, "The team's answer:"]


def receipt(team: Team, answer: Trace) -> list[str]:
    calls = len(answer.turns)
    lines = [f"{calls} call{'s' * (calls != 1)}, {money(answer.paid.tokens, answer.paid.dollars)}."]
    if cut := [team.name(turn.call) for turn in answer.turns if turn.reply.cut]:
        lines.append(f"Note: cut at max_tokens: {', '.join(cut)}.")
    if unmetered := dict.fromkeys(team.node(turn.call).id for turn in answer.turns if turn.reply.estimated):
        lines.append(f"Note: {', '.join(unmetered)} did not report usage, so the most that it can be is presumed.")
    return lines
