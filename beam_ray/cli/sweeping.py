"""The command that runs many searches at once."""

from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from beam_ray.cli import options as o
from beam_ray.cli.searching import Folder


def sweep(
    team: o.Team,
    data: o.Data,
    out: Folder = Path("run"),
    budget_tokens: o.BudgetTokens = None,
    budget_usd: o.BudgetUsd = None,
    trials: Annotated[int | None, Option(min=1, help="[default: as many as the budget feeds, from 4 to 12]")] = None,
    concurrency: Annotated[int, Option(min=1, help="Trials at once.")] = 4,
    gpus_per_trial: Annotated[float, Option(min=0, help="A whole number, or a share of one GPU.")] = 0,
    tasks_per_trial: Annotated[int | None, Option(min=1, help="The most tasks that one trial has in flight.")] = None,
    space: Annotated[Path | None, Option(help="A YAML file of the settings to try, over the default ones.")] = None,
    merge: Annotated[bool, Option(help="Let trials pool their logits in a parameter server.")] = True,
    seed: o.Seed = None,
    minimize: o.Minimize = None,
    max_loss: o.MaxLoss = None,
    max_depth: o.MaxDepth = None,
    dry_run: o.DryRun = False,
    task_field: o.TaskField = None,
    answer_field: o.AnswerField = None,
    base_url: o.BaseUrl = None,
    address: o.Address = None,
) -> None:
    """Like optimize, with many strategies and settings tried side by side on Ray."""
    given = {name: value for name, value in locals().items() if name != "dry_run"}

    from beam_ray.api import estimate, inputs
    from beam_ray.api import sweep as command
    from beam_ray.cli import terminal, wording

    if dry_run:
        loaded = inputs.team_from(team, base_url)
        rows = inputs.Rows(loaded, data, task_field, answer_field)
        terminal.say(*wording.of_estimate(estimate.estimate(loaded, loaded.base, rows, passes=5)))
        return
    with terminal.progress_display() as progress:
        report = command.sweep(progress=progress, **given)
    terminal.say(*_table(report["trials"]), "", *wording.of_search(report, out))
    raise Exit(o.SOME_ROWS_FAILED if report["failures"] else 0)


def _table(trials: list[dict[str, Any]]) -> list[str]:
    lines = [f"{'trial':7}{'strategy':10}{'status':11}{'utility':>8}{'gain':>7}{'tokens':>8}{'spent':>12}  settings"]
    for row in trials:
        best = "" if row["gain"] is None else f"{row['utility']:8.1f}{row['gain']:+7.1f}{row['token_share']:8.1%}"
        settings = ", ".join(f"{name} {value}" for name, value in row["settings"].items()) or "default"
        lines.append(
            f"{row['trial']:<7}{row['strategy']:10}{row['status']:11}{best:23}{row['spent_tokens']:12,}  {settings}"
        )
    return lines


COMMANDS = (sweep,)
