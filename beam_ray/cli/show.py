"""`beam-ray show`: a plan as an outline or a flowchart."""

from __future__ import annotations

from typing import Annotated

from typer import Option

from beam_ray.cli import options as o
from beam_ray.cli.terminal import say


def show(
    team: o.ProgramFile, mermaid: Annotated[bool, Option("--mermaid", help="Write a Mermaid flowchart.")] = False
) -> None:
    """Print the plan: who runs, and who reads whom."""
    from beam_ray.programs.app.config import is_app_file, load_app_config
    from beam_ray.programs.team.storage import load_team
    from beam_ray.report.app_outline import app_flowchart, app_outline
    from beam_ray.report.mermaid import flowchart
    from beam_ray.report.outline import outline

    if is_app_file(team):
        return say(*(app_flowchart if mermaid else app_outline)(load_app_config(team)))
    say(*(flowchart if mermaid else outline)(load_team(team)))
