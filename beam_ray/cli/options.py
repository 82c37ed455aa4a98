"""Options that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

SOME_ROWS_FAILED = 3

Team = Annotated[Path, Argument(help="A team.yaml, or a team.json from optimize.", show_default=False)]
Data = Annotated[Path, Option(help="JSONL, JSON, CSV, TSV or Parquet, with task and optionally answer.")]
TaskField = Annotated[str | None, Option(help="The column that holds the task.")]
AnswerField = Annotated[str | None, Option(help="The column that holds the label.")]
BudgetTokens = Annotated[int | None, Option(min=1, help="The most tokens that all runs with this --out may spend.")]
BudgetUsd = Annotated[float | None, Option(help="The same, in dollars.")]
MaxLoss = Annotated[float | None, Option(help="The loss, in points, that the evidence must rule out.  [default: 5]")]
MaxDepth = Annotated[int | None, Option(min=1, help="The longest chain of calls that the lean team may have.")]
Minimize = Annotated[
    Literal["tokens", "cost"] | None, Option(help="[default: cost where every price is known, or else tokens]")
]
Seed = Annotated[int | None, Option(min=0, help="[default: 0]")]
Runtime = Annotated[Literal["ray", "local"], Option(help="Ray actors, or this process alone.")]
Address = Annotated[str | None, Option(help="The Ray cluster to join. Without one, or RAY_ADDRESS, one is started.")]
BaseUrl = Annotated[str | None, Option(help="Move the team's models to this endpoint.")]
DryRun = Annotated[bool, Option("--dry-run", help="Estimate the bill and suggest a budget. No model is called.")]
