"""`beam-ray compare`: a non-inferiority test of B against A."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from beam_ray.cli import options as o
from beam_ray.cli.terminal import presumed_note, progress_display, say


def compare(
    a: Annotated[Path, Argument(help="The team or app to measure against.", show_default=False)],
    b: Annotated[Path, Argument(help="The team or app to check.", show_default=False)],
    data: o.Data,
    out: Annotated[
        Path | None, Option(help="A folder for comparison.json and the replies. The same one resumes.")
    ] = None,
    *,
    max_loss: o.MaxLoss = None,
    budget: o.BudgetOptions,
    source: o.SourceOptions,
    placement: o.RuntimeOptions,
) -> None:
    """Test whether B is as good as A."""
    from beam_ray.api import compare as command

    with progress_display() as progress:
        settings = o.values(budget, source, placement, max_loss=max_loss)
        result = command.compare(a, b, data, out=out, progress=progress, **settings)
    say(*summary_of(result))
    raise Exit(o.SOME_ROWS_FAILED if result["failures"] else 0)


def summary_of(result: dict[str, Any]) -> list[str]:
    from beam_ray.report.summary import by_class, failed_runs, money, points, possible_loss, rows_left_out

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
        *presumed_note(result["presumed_tokens"], result["presumed_usd"]),
    ]
    notes = rows_left_out(result["data"], result["cases"] + result["unanswered"])
    if result["unanswered"]:
        notes.append(f"B has no result on {result['unanswered']:,} of A's cases, which could hide a loss.")
    if previous := result.get("previous"):
        notes.append(f"the earlier comparison was moved to {previous}.")
    if result["failures"]:
        notes.append(failed_runs(result["failures"]))
    return lines + [f"Note: {note}" for note in notes]
