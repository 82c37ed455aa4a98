"""Real weights: `pip install accelerate`, then `pytest -m real_model`. They are downloaded unless they are cached."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from beam_ray import AgentGraph, BEAMConfig

pytestmark = [pytest.mark.real_model, pytest.mark.timeout(1800)]
EXAMPLE = Path(__file__).parents[1] / "examples/real_model/start_to_finish.py"


def test_the_example_goes_from_start_to_finish(tmp_path):
    sizes = ["--cases", "10", "--test-cases", "3", "--budget-tokens", "8000"]
    done = subprocess.run([sys.executable, EXAMPLE, "--folder", tmp_path, *sizes], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads((tmp_path / "run/report.json").read_text())
    assert 0 < report["spent_tokens"] <= 8000 and not report["failures"]
    rows = [json.loads(line) for line in (tmp_path / "answers.jsonl").read_text().splitlines()]
    assert len(rows) == 3 and all(row["output"] and row["tokens"] and not row["error"] for row in rows)
    assert re.search(r"The served team says .+, in [1-9]\d+ tokens", done.stdout)


def test_a_local_model_answers_on_ray(ray_cluster):
    llm = {"model_name": "local:HuggingFaceTB/SmolLM2-135M-Instruct", "temperature": 0, "max_tokens": 16}
    agent = {"name": "guide", "count": 2, "system_prompt": "Answer briefly.", "user_prompt_template": "{task}"}
    graph = AgentGraph(BEAMConfig(llm=llm, agents=[agent], topology="debate", decision_method="direct"), runtime="ray")
    answers, _ = graph.run({"task": "What is the capital of France?"})
    assert "Paris" in answers[0]
