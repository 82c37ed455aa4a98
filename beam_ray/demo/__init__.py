"""A simulated team that prices orders, for a first run with no key and no network."""

from __future__ import annotations

import json
from importlib.resources import files
from pathlib import Path

from beam_ray.demo.members import orders
from beam_ray.utils.files import replacing

INTRODUCTION = (
    "This team is simulated: its members are small programs that answer from what they read, and no model is called.\n"
    "Two clerks each know one fact about an order, a historian rambles, and three accountants work out the total."
)
CASES, BUDGET = 200, 4_000_000
INPUTS = "demo-team.yaml", "demo-orders.jsonl"


def write_inputs(out: Path) -> tuple[Path, Path]:
    team, data = (out / name for name in INPUTS)
    with replacing(team) as file:
        file.write((files(__name__) / "team.yaml").read_text())
    with replacing(data) as file:
        file.writelines(json.dumps(row) + "\n" for row in orders(CASES))
    return team, data
