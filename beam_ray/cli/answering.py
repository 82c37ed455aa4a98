"""The commands that answer questions."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from beam_ray.cli import options as o
from beam_ray.core.errors import BeamRayError, InputError


def run(
    team: o.Team,
    data: Annotated[Path | None, Option(help="A file of tasks: JSONL, JSON, CSV, TSV or Parquet.")] = None,
    out: Annotated[
        Path | None,
        Option(help="The file for the answers, JSONL or CSV. The same one resumes.  [default: answers.jsonl]"),
    ] = None,
    task: Annotated[str | None, Option(help="One question, in place of --data. - reads it from stdin.")] = None,
    field: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="With --task: another variable of the prompts.")
    ] = None,
    trace: Annotated[bool, Option("--trace", help="With --task: show who said what.")] = False,
    budget_tokens: o.BudgetTokens = None,
    budget_usd: o.BudgetUsd = None,
    dry_run: o.DryRun = False,
    task_field: o.TaskField = None,
    answer_field: o.AnswerField = None,
    base_url: o.BaseUrl = None,
    runtime: o.Runtime = "ray",
    address: o.Address = None,
) -> None:
    """Answer a file of tasks, or one question."""
    if (data is None) == (task is None):
        raise InputError('give either --data FILE, for a file of tasks, or --task "...", for one question.')
    if data and (trace or field):
        raise InputError("--trace and --field are for one question. Use them with --task, and not with --data.")
    if not data and (out or task_field or answer_field):
        raise InputError("--out, --task-field and --answer-field are for a file. With --task, the answer is printed.")

    from beam_ray.api import ask, estimate, inputs
    from beam_ray.api import run as command
    from beam_ray.cli import terminal, wording

    loaded = inputs.team_from(team, base_url)
    question = {} if task is None else ask.question(loaded, sys.stdin.read() if task == "-" else task, field or ())
    how: dict[str, Any] = {
        "budget_tokens": budget_tokens,
        "budget_usd": budget_usd,
        "runtime": runtime,
        "address": address,
    }
    if dry_run:
        rows = inputs.Rows(loaded, data or [question], task_field, answer_field)
        terminal.say(*wording.of_estimate(estimate.estimate(loaded, loaded.plan, rows)))
    elif data:
        out = out or Path("answers.jsonl")
        with terminal.progress_display() as progress:
            summary = command.run(
                team,
                data,
                out,
                base_url=base_url,
                task_field=task_field,
                answer_field=answer_field,
                progress=progress,
                **how,
            )
        terminal.say(*wording.of_run(summary, out))
        raise Exit(o.SOME_ROWS_FAILED if summary.failed else 0)
    else:
        from beam_ray.report import trace as tracing

        with terminal.progress_display(resumable=False) as progress:
            answer = ask.ask(loaded, question, progress=progress, **how)
        if trace:
            terminal.say(*tracing.who_said_what(loaded, answer))
        if answer.output is not None:
            terminal.say(answer.output)
        terminal.complain(*tracing.receipt(loaded, answer))
        if answer.error:
            raise BeamRayError(answer.error)


COMMANDS = (run,)
