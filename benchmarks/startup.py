"""How long the package and the command take to start."""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

COMMANDS = {
    "python, pydantic's BaseModel": [sys.executable, "-c", "from pydantic import BaseModel"],
    "python alone": [sys.executable, "-c", "pass"],
    "python, typer": [sys.executable, "-c", "import typer"],
    "import beam_ray": [sys.executable, "-c", "import beam_ray"],
    "beam-ray --help": [str(Path(sys.executable).with_name("beam-ray")), "--help"],
}


def main() -> None:
    times: dict[str, list[float]] = {name: [] for name in COMMANDS}
    for _ in range(15):
        for name, command in COMMANDS.items():
            began = time.perf_counter()
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            times[name].append(1000 * (time.perf_counter() - began))
    pydantic, bare, typer, *ours = map(median, times.values())
    print("The target is twice the import of pydantic's BaseModel, plus typer's")
    for name, taken in zip(list(COMMANDS)[3:], ours, strict=True):
        print(f"{name:18}{taken:5.0f} ms (target: {2 * pydantic + typer - bare:.0f})")


if __name__ == "__main__":
    main()
