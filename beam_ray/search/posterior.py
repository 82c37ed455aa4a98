"""Bayesian linear regression with one unknown scale for each block of weights, and one for the noise.

    y = sum of (block @ weights) + noise,    weights ~ Normal(0, scale),    log scale ~ Normal(log guess, spread)

Given the scales the weights are exactly Gaussian, so they are integrated out and only the scales are sampled.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch

from beam_ray.search.intervals import Floats

CHAINS = 2


class Posterior(NamedTuple):
    draws: list[Floats]  # for each block: draws x weights
    scales: Floats  # one row for each setting of the scales that was used
    diagnostics: dict[str, float] | None  # of the MCMC


@contextmanager
def _one_thread() -> Iterator[None]:
    """The matrices are small, and on a busy machine threads that wait for each other are many times slower."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class Regression:
    @_one_thread()
    def __init__(
        self, blocks: Sequence[Floats], y: Floats, runs: Floats, guesses: Sequence[float], spread: float = 0.7
    ) -> None:
        """`y[i]` is the mean of `runs[i]` runs. `guesses` are for each block's scale, and last for one run's noise."""
        self._blocks = [torch.as_tensor(block, dtype=torch.float64) for block in blocks]
        self._y, self._noise = torch.as_tensor(y, dtype=torch.float64), torch.as_tensor(1 / runs, dtype=torch.float64)
        self._kernels = torch.stack([*(block @ block.T for block in self._blocks), self._noise.diag()])
        self._centre, self._spread = torch.tensor(guesses, dtype=torch.float64).log(), spread

    @_one_thread()
    def approximate(self, draws: int, seed: int) -> Posterior:
        """Fix the scales at their most probable values."""
        return self._draw(self._mode()[None], draws, seed, None)

    @_one_thread()
    def mcmc(self, samples: int, draws: int, seed: int) -> Posterior:
        """Sample the scales by NUTS, `samples` in each chain, so that doubt about them reaches the weights."""
        from pyro.infer import MCMC, NUTS
        from pyro.ops.stats import effective_sample_size, split_gelman_rubin

        chains, divergences, mode = [], 0, self._mode()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            for _ in range(CHAINS):
                kernel = NUTS(potential_fn=lambda at: self._energy(at["z"]), max_tree_depth=5)
                start = {"z": mode + 0.3 * torch.randn_like(mode)}
                chain = MCMC(kernel, samples, max(30, samples // 2), initial_params=start, disable_progbar=True)
                chain.run()
                chains.append(chain.get_samples()["z"])
                divergences += len(chain.diagnostics()["divergences"]["chain 0"])
        sampled = torch.stack(chains)
        diagnostics = {
            "r_hat": round(float(split_gelman_rubin(sampled).nan_to_num(99).max()), 3),
            "effective_samples": round(float(effective_sample_size(sampled).nan_to_num(0).abs().min())),
            "divergences": divergences,
        }
        return self._draw(sampled.flatten(0, 1), draws, seed, diagnostics)

    def _scales(self, z: torch.Tensor) -> torch.Tensor:
        return (self._centre + self._spread * z.clamp(-6, 6)).exp()

    def _factor(self, z: torch.Tensor) -> torch.Tensor:
        return torch.linalg.cholesky(torch.tensordot(self._scales(z) ** 2, self._kernels, 1))

    def _energy(self, z: torch.Tensor) -> torch.Tensor:
        """The negative log posterior of the standardised log scales."""
        factor = self._factor(z)
        whitened = torch.linalg.solve_triangular(factor, self._y[:, None], upper=False)
        return whitened.square().sum() / 2 + factor.diagonal().log().sum() + z.square().sum() / 2

    def _mode(self) -> torch.Tensor:
        z = torch.zeros_like(self._centre, requires_grad=True)
        optimiser = torch.optim.LBFGS([z], max_iter=8, tolerance_change=1e-3, line_search_fn="strong_wolfe")

        def energy() -> torch.Tensor:
            optimiser.zero_grad()
            (value := self._energy(z)).backward()
            return value

        optimiser.step(energy)
        return z.detach()

    def _draw(self, zs: torch.Tensor, draws: int, seed: int, diagnostics: dict[str, float] | None) -> Posterior:
        """Draw from the prior and correct by the data (Matheron's rule), which needs no matrix over the weights."""
        dice, each = np.random.default_rng(seed), -(-draws // len(zs))
        parts = []
        for z in zs:
            *scales, noise = self._scales(z).tolist()
            priors = [
                torch.as_tensor(dice.normal(0, s, (b.shape[1], each)))
                for b, s in zip(self._blocks, scales, strict=True)
            ]
            errors = torch.as_tensor(dice.normal(0, noise, (len(self._y), each))) * self._noise.sqrt()[:, None]
            imagined = sum((block @ prior for block, prior in zip(self._blocks, priors, strict=True)), errors)
            pull = torch.cholesky_solve(self._y[:, None] - imagined, self._factor(z))
            parts.append(
                [(p + s**2 * b.T @ pull).T.numpy() for p, s, b in zip(priors, scales, self._blocks, strict=True)]
            )
        order = dice.permutation(each * len(zs))[:draws]
        return Posterior(
            [np.concatenate(part)[order] for part in zip(*parts, strict=True)], self._scales(zs).numpy(), diagnostics
        )
