"""A local: model on Ray. It needs a cluster of its own, with a declared GPU, so one run serves all these tests."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="it looks at processes in /proc")]


@pytest.fixture(scope="module")
def seen(tiny):
    script = Path(__file__).with_name("one_gpu.py")
    done = subprocess.run([sys.executable, script, tiny], capture_output=True, text=True, timeout=170)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_trials_that_hold_the_only_gpu_get_their_replies(seen):
    first, second = seen["trials"]
    assert first == second and len(first[0]) == 6


def test_agents_share_one_model_actor_and_only_it_loads_torch(seen):
    assert len(seen["models"]) == 1 and seen["with torch"] == seen["models"]
    assert seen["on cuda"] == torch.cuda.is_available()


def test_a_killed_model_actor_comes_back(seen):
    assert seen["after the kill"] == seen["trials"][0]


def test_no_actor_outlives_the_run(seen):
    assert seen["left"] == []
