"""Print the lower bounds in pyproject.toml as pins: those of the named extras, or with no name all but dev's."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
groups = {"": project["dependencies"]} | project["optional-dependencies"]
for group in sys.argv[1:] or groups.keys() - {"dev"}:
    for requirement in groups[group]:
        print(requirement.partition(",<")[0].replace(">=", "=="))
