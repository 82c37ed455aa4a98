"""A seed gives the same search on a GPU as on the CPU."""

import pytest
import torch

from beam_ray import OptimizationConfig, demo
from beam_ray.api.inputs import examples_for, team_from
from beam_ray.api.optimize import find_plan
from beam_ray.search.distribution import PlanDistribution
from beam_ray.search.strategies import Training

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")
DEVICES = ("cpu", "cuda")


def test_samples(tmp_path):
    team = team_from(demo.write_inputs(tmp_path)[0])
    settings = OptimizationConfig(seed=3)
    cpu, cuda = both = [PlanDistribution(team.space(settings), team.base, settings, device) for device in DEVICES]
    logits = {name: place % 7 / 2 - 1 for place, name in enumerate(cpu.state())}
    for distribution in both:
        distribution.restore(logits)
        distribution.prune("spatial", 0.3)
    for _ in range(500):
        (plan, log_probability, _), (twin, on_gpu, _) = cpu.sample(cpu.names), cuda.sample(cpu.names)
        assert plan == twin and on_gpu.is_cuda and on_gpu.item() == pytest.approx(log_probability.item(), abs=1e-4)


@pytest.mark.parametrize("strategy", ["prune", "dropout", "bayesian", "auto"])
def test_searches(tmp_path, strategy):
    team_file, data = demo.write_inputs(tmp_path)
    team, settings = team_from(team_file), OptimizationConfig(strategy=strategy, budget_tokens=demo.BUDGET)
    examples = examples_for(team, data, None, None)
    cpu, cuda = (
        find_plan(team, examples, settings, tmp_path / device, "local", training=Training(device=device))[0]
        for device in DEVICES
    )
    assert cuda.plan == cpu.plan and (cuda.logits or {}) == pytest.approx(cpu.logits or {}, abs=1e-3)
