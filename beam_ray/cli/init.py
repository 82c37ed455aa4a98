"""`beam-ray init`: a team and data to start from."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from beam_ray.cli.terminal import say

TopologyName = Literal["full_connected", "debate", "chain", "star", "layered", "random"]


def init(
    folder: Annotated[Path, Argument(help="Where to write them.")] = Path(),
    topology: Annotated[TopologyName, Option(help="Who reads whom.")] = "debate",
    model: Annotated[str, Option(help="The model's name at the endpoint.")] = "gpt-4o-mini",
    base_url: Annotated[str | None, Option(help="An OpenAI-compatible endpoint, in place of OpenAI's.")] = None,
) -> None:
    """Write a commented team and sample data to start from."""
    from beam_ray.api import init as command

    team, data, schema = (shlex.quote(str(path)) for path in command.init(folder, topology, model, base_url))
    say(
        f"Wrote {team}, {command.SAMPLE_ROWS} sample tasks in {data}, and {schema} for your editor. Next:",
        "",
        f"  beam-ray check {team} --data {data}",
        f'  beam-ray run {team} --task "What is 17 times 23?" --trace',
        f"  beam-ray optimize {team} --data {data} --dry-run",
    )
