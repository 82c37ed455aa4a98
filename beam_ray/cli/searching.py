"""The commands that weigh teams against each other."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from beam_ray.cli import options as o

Folder = Annotated[Path, Option(help="The folder for the results and the replies. The same one resumes.")]


def optimize(
    team: o.Team,
    data: o.Data,
    out: Folder = Path("run"),
    budget_tokens: o.BudgetTokens = None,
    budget_usd: o.BudgetUsd = None,
    strategy: Annotated[Literal["auto", "prune", "dropout", "bayesian"] | None, Option(help="[default: auto]")] = None,
    seed: o.Seed = None,
    minimize: o.Minimize = None,
    max_loss: o.MaxLoss = None,
    max_depth: o.MaxDepth = None,
    pruning_rate: Annotated[float | None, Option(help="The share of edges that prune and bayesian cut.")] = None,
    dropout_rate: Annotated[float | None, Option(help="The share of calls that dropout skips.")] = None,
    dry_run: o.DryRun = False,
    task_field: o.TaskField = None,
    answer_field: o.AnswerField = None,
    base_url: o.BaseUrl = None,
    runtime: o.Runtime = "ray",
    address: o.Address = None,
) -> None:
    """Find a cheaper team that is as good, within a budget."""
    given = {name: value for name, value in locals().items() if name != "dry_run"}

    from beam_ray.api import estimate, inputs
    from beam_ray.api import optimize as command
    from beam_ray.cli import terminal, wording

    if dry_run:
        loaded = inputs.team_from(team, base_url)
        rows = inputs.Rows(loaded, data, task_field, answer_field)
        terminal.say(*wording.of_estimate(estimate.estimate(loaded, loaded.base, rows, passes=3)))
        return
    with terminal.progress_display() as progress:
        report = command.optimize(progress=progress, **given)
    terminal.say(*wording.of_search(report, out))
    raise Exit(o.SOME_ROWS_FAILED if report["failures"] else 0)


def compare(
    a: Annotated[Path, Argument(help="The team to measure against.", show_default=False)],
    b: Annotated[Path, Argument(help="The team to check.", show_default=False)],
    data: o.Data,
    out: Annotated[
        Path | None, Option(help="A folder for comparison.json and the replies. The same one resumes.")
    ] = None,
    budget_tokens: o.BudgetTokens = None,
    budget_usd: o.BudgetUsd = None,
    max_loss: o.MaxLoss = None,
    task_field: o.TaskField = None,
    answer_field: o.AnswerField = None,
    base_url: o.BaseUrl = None,
    runtime: o.Runtime = "ray",
    address: o.Address = None,
) -> None:
    """Test whether team B is as good as team A."""
    given = dict(locals())

    from beam_ray.api import compare as command
    from beam_ray.cli import terminal, wording

    with terminal.progress_display() as progress:
        result = command.compare(progress=progress, **given)
    terminal.say(*wording.of_comparison(result))
    raise Exit(o.SOME_ROWS_FAILED if result["failures"] else 0)


def demo(out: Folder = Path("demo-run"), runtime: o.Runtime = "ray") -> None:
    """Optimise a simulated team. It needs no key and no network."""
    from beam_ray import demo as shop
    from beam_ray.api import optimize as command
    from beam_ray.cli import terminal, wording

    terminal.say(shop.INTRODUCTION, "")
    team, data = shop.write_inputs(out)
    with terminal.progress_display() as progress:
        report = command.optimize(team, data, out, budget_tokens=shop.BUDGET, runtime=runtime, progress=progress)
    terminal.say(
        *wording.of_search(report, out), "", f"These figures are simulated. Next: beam-ray show {out / 'team.json'}"
    )


COMMANDS = (demo, optimize, compare)
