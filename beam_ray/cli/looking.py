"""The commands that look at a team without running it."""

from beam_ray.cli import options as o


def show(team: o.Team) -> None:
    """Print the plan: who runs, and who reads whom."""
    from beam_ray.cli import terminal
    from beam_ray.report.outline import outline
    from beam_ray.team.storage import load_team

    terminal.say(*outline(load_team(team)))


COMMANDS = (show,)
