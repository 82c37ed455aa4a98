"""What is reserved covers what is billed, and what is settled is what genai-prices says."""

import math
from datetime import UTC, datetime

import genai_prices
import pytest

from beam_ray import LLMConfig
from beam_ray.core.usage import Cost, Usage
from beam_ray.models import prices
from beam_ray.models.prices import price_of
from beam_ray.models.wire import MESSAGES

LISTED = [
    ("https://api.openai.com/v1", "gpt-4o-mini"),
    ("https://api.openai.com/v1", "gpt-5.6"),  # cache writes and service tiers
    ("https://api.anthropic.com/v1", "claude-sonnet-4-5"),  # long prompts
    ("https://api.deepseek.com/v1", "deepseek-v4-flash"),  # peak hours
    ("https://api.perplexity.ai", "sonar"),  # a fee for each request
    ("https://api.perplexity.ai", "sonar-deep-research"),  # a rate for reasoning
]


@pytest.mark.parametrize(("url", "model"), LISTED)
def test_a_call_is_settled_at_the_list_price_and_never_above_its_reservation(url, model, monkeypatch):
    price = price_of(LLMConfig(model_name=model), url)
    for hour in 2, 12, 20:
        now = datetime.now(UTC).replace(hour=hour)
        monkeypatch.setattr(prices, "_period", lambda now=now: int(now.timestamp()) // prices.PERIOD)
        for tier in "default", "priority", "flex":
            for read, cached, writes in (1000, 0, 0), (1000, 600, 300), (1000, 0, 1000), (300_000, 1000, 0):
                theirs = genai_prices.Usage(
                    input_tokens=read,
                    cache_read_tokens=cached,
                    cache_write_tokens=writes,
                    output_tokens=500,
                    output_reasoning_tokens=400,
                )
                billed = genai_prices.calc_price(
                    theirs,
                    model,
                    provider_api_url=url,
                    genai_request_timestamp=now,
                    price_context={"service_tier": tier},
                ).total_price
                cost = price.cost(Usage(read, 500, cached, writes, 400, tier))
                assert cost == (read + 500, pytest.approx(float(billed)))
                assert cost.usd <= price.most(Usage(read, 500)).usd * (1 + 1e-9)


def test_writes_to_anthropics_cache_for_an_hour_cost_twice_the_input():
    price = price_of(LLMConfig(model_name="claude-haiku-4-5"), "https://api.anthropic.com/v1")
    kept = {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 9000}
    counts = {"input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 10_000, "cache_creation": kept}
    usage = MESSAGES.reply({"content": [], "usage": counts}).usage
    assert price.cost(usage).usd == pytest.approx(price.cost(Usage(1250 + 18_000)).usd)
    assert price.cost(usage.plus(usage)).usd <= price.most(Usage(20_000)).usd


def test_a_price_in_the_settings_holds_and_can_leave_the_cache_out():
    price = price_of(LLMConfig(model_name="gpt-4o-mini", price={"input": 2, "cached_input": 0.5, "output": 8}))
    usage = Usage(2_000_000, 1_000_000, cached=1_000_000)
    assert (price.cost(usage).usd, price.uncached(usage).usd, price.most(usage).usd) == pytest.approx((10.5, 12, 12))


def test_an_unknown_model_or_host_has_no_price_and_is_not_free():
    assert price_of(LLMConfig(model_name="gpt-4o-mini")).known
    for model, url in ("our-own-model", ""), ("gpt-4o-mini", "http://127.0.0.1:1/v1"), ("local:mistral-7b", ""):
        price = price_of(LLMConfig(model_name=model), url)
        assert math.isnan(price.cost(Usage(1, 1)).usd) and price.cost(Usage()) == Cost()
