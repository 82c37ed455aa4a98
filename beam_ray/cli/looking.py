"""The commands that look at a team or a result without running it."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from beam_ray.cli import options as o


def show(
    team: o.Team, mermaid: Annotated[bool, Option("--mermaid", help="Write a Mermaid flowchart.")] = False
) -> None:
    """Print the plan: who runs, and who reads whom."""
    from beam_ray.cli import terminal
    from beam_ray.programs.team.storage import load_team
    from beam_ray.report.mermaid import flowchart
    from beam_ray.report.outline import outline

    terminal.say(*(flowchart if mermaid else outline)(load_team(team)))


def report(folder: Annotated[Path, Argument(help="The --out of optimize or sweep.", show_default=False)]) -> None:
    """Build report.html again from report.json."""
    from beam_ray.cli import terminal
    from beam_ray.report.page import rebuild_page

    terminal.say(f"The report is in {rebuild_page(folder)}.")


def schema() -> None:
    """Print the JSON Schema of team.yaml."""
    import json

    from beam_ray.api.schema import team_schema

    print(json.dumps(team_schema(), indent=2))


COMMANDS = (show, report, schema)
