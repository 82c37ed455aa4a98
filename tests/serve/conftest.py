import json

import pytest

from beam_ray.serve.settings import KEY_VARIABLE


@pytest.fixture(autouse=True)
def no_key_from_outside(monkeypatch):
    monkeypatch.delenv(KEY_VARIABLE, raising=False)


@pytest.fixture
def write_team(tmp_path, endpoint):
    """Two solvers and a decision, at the test's endpoint."""

    def write(llm=None, solver=None, name="team.json", **settings):
        team = {
            "llm": endpoint.llm(**llm or {}),
            "agents": [{"name": "solver", "count": 2, "system_prompt": "Solve."} | (solver or {})],
            "num_rounds": 1,
            "topology": "debate",
            "decision_system_prompt": "Decide.",
            "scorer": "number",
        }
        (tmp_path / name).write_text(json.dumps(team | settings))
        return tmp_path / name

    return write
