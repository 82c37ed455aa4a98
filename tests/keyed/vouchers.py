"""An agent that issues a voucher at a customer's third event, and a consumer that can be killed.

python vouchers.py URL STORE EVENTS
"""

import asyncio
import json
import sys

from beam_ray.keyed import AgentConfig, AgentEnvelope, Complete, LlmRequest, RunAgent


async def vouchers(ctx):
    ctx.memory["count"] = count = ctx.memory.get("count", 0) + 1
    await ctx.call_model(LlmRequest(messages=[f"{ctx.single_event.decode()}, ticket {count}"]))
    if count == 3:
        ctx.act("voucher")
    return Complete(count)


async def consume(url, store, events):
    async def broker():
        for fields in json.loads(events):
            yield AgentEnvelope(*fields)
        await asyncio.Event().wait()

    config = AgentConfig(lambda: {"model_name": "m", "base_url": url}, store=store)
    async for activation in RunAgent(vouchers, config, "local").stream(broker()):
        print(json.dumps([activation.output, [intent.intent_id for intent in activation.intents]]), flush=True)


if __name__ == "__main__":
    asyncio.run(consume(*sys.argv[1:]))
