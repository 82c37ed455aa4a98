"""What tokens cost in dollars."""

from __future__ import annotations

import functools
from contextlib import suppress
from typing import Any, NamedTuple

from beam_ray.models.config import LLMConfig


class Tariff(NamedTuple):
    """Dollars per token read and written. A tier holds for prompts longer than its start; the dearest comes first."""

    tiers: tuple[tuple[int, float, float], ...]

    @classmethod
    def flat(cls, read: float, written: float) -> Tariff:
        return cls(((-1, read, written),))

    def usd(self, prompt_tokens: int, completion_tokens: int) -> float:
        _, read, written = next(tier for tier in self.tiers if prompt_tokens > tier[0])
        return prompt_tokens * read + completion_tokens * written


def tariff_of(config: LLMConfig) -> Tariff | None:
    """The team file's price, else the listed one. None when it is unknown, which is not the same as free."""
    if config.price:
        return Tariff.flat(config.price.input / 1e6, config.price.output / 1e6)
    return _listed(config.model_name, config.base_url) if config.model_name else None


@functools.cache
def _listed(model_name: str, base_url: str | None) -> Tariff | None:
    from genai_prices import Usage, calc_price

    for provider in ({"provider_api_url": base_url}, {}) if base_url else ({},):
        with suppress(LookupError):
            found = calc_price(Usage(input_tokens=1, output_tokens=1), model_name, **provider)  # type: ignore[call-overload]
            return _tariff(found.model_price.input_mtok, found.model_price.output_mtok)
    return None


def _tariff(read: Any, written: Any) -> Tariff | None:
    """Discounts for cached prompts are left out, so that a bill is never understated."""
    if read is None or written is None:
        return None

    def rate(price: Any, start: int) -> float:
        reached = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= start]
        return float(reached[-1] if reached else getattr(price, "base", price)) / 1e6

    starts = {-1} | {tier.start for price in (read, written) for tier in getattr(price, "tiers", ())}
    return Tariff(tuple((start, rate(read, start), rate(written, start)) for start in sorted(starts, reverse=True)))
