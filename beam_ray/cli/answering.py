"""The commands that answer questions."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from beam_ray.cli import options as o


def run(
    team: o.Team,
    data: o.Data,
    out: Annotated[Path, Option(help="The file for the answers, JSONL or CSV. The same one resumes.")] = Path(
        "answers.jsonl"
    ),
    budget_tokens: o.BudgetTokens = None,
    budget_usd: o.BudgetUsd = None,
    dry_run: o.DryRun = False,
    task_field: o.TaskField = None,
    answer_field: o.AnswerField = None,
    base_url: o.BaseUrl = None,
    runtime: o.Runtime = "ray",
    address: o.Address = None,
) -> None:
    """Answer a file of tasks."""
    given = {name: value for name, value in locals().items() if name != "dry_run"}

    from beam_ray.cli import terminal, wording
    from beam_ray.commands import estimate, inputs
    from beam_ray.commands import run as command

    if dry_run:
        loaded = inputs.team_from(team, base_url)
        rows = inputs.Rows(loaded, data, task_field, answer_field)
        terminal.say(*wording.of_estimate(estimate.estimate(loaded, loaded.plan, rows)))
        return
    with terminal.progress_display() as progress:
        summary = command.run(progress=progress, **given)
    terminal.say(*wording.of_run(summary, out))
    raise Exit(o.SOME_ROWS_FAILED if summary.failed else 0)


COMMANDS = (run,)
