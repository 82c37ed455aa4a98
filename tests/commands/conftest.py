import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.endpoint import prompt_of


def adder(body):
    """`good` nearly always adds right, `poor` seldom does, and `boss` repeats the last that it read."""
    prompt = prompt_of(body)
    a, b = map(int, re.search(r"(\d+) \+ (\d+)", prompt).groups())
    if body["model"] == "boss":
        return "The answer is " + re.findall(r"answer is (\d+)", prompt)[-1]
    slips = random.Random(f"{body['model']}{prompt}").random() < {"good": 0.05, "poor": 0.5}[body["model"]]
    return f"Adding up with care. The answer is {a + b + slips}"


class Project:
    """A folder with a team and its data, as a user has it."""

    def __init__(self, folder, endpoint):
        self.folder, self.endpoint = folder, endpoint
        endpoint.respond = adder
        self.team, self.data, self.out = self.write_team(), self.write_data(100), folder / "out"

    def write_team(self, name="team.yaml", llm=None, **settings):
        agents = [{"name": model, "llm": {"model_name": model}} for model in ("good", "poor")]
        defaults = {"base_url": self.endpoint.url, "max_tokens": 100, "max_concurrency": 8} | (llm or {})
        team = {"llm": defaults, "agents": agents, "decision_llm": "boss", "scorer": "number"} | settings
        (self.folder / name).write_text(yaml.safe_dump(team))
        return self.folder / name

    def write_data(self, count, name="data.jsonl", labelled=True):
        rows = [{"task": f"What is {n} + 10?"} | ({"answer": n + 10} if labelled else {}) for n in range(count)]
        (self.folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return self.folder / name

    def start(self, *arguments, env=None, **options):
        command = [Path(sys.executable).with_name("beam-ray"), *map(str, arguments)]
        environment = {k: v for k, v in os.environ.items() if not k.startswith("RAY_")} | (env or {})
        return subprocess.Popen(
            command,
            cwd=self.folder,
            env=environment,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            **options,
        )

    def cli(self, *arguments, **options):
        process = self.start(*arguments, **options)
        out, err = process.communicate()
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def rows(self, path=None):
        return [json.loads(line) for line in (path or self.out).read_text().splitlines()]


@pytest.fixture
def project(tmp_path, endpoint):
    return Project(tmp_path, endpoint)
