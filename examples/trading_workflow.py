"""Look at a stock from two sides at once, and place a paper order if both look good. The market is made up.

python examples/trading_workflow.py [local|ray]
"""

import asyncio
import itertools
import sys

from beam_ray.workflow import Workflow, branch, parallel, ref, sequence, step

PRICES = {"ACME": [98, 99, 101, 104, 107], "DULL": [51, 50, 50, 48, 49]}
HEADLINES = {"ACME": ["profit beats forecast", "orders beat last year"], "DULL": ["plant closes", "sales beat fears"]}


def fetch_prices(symbol):
    return {"closes": PRICES[symbol], "last": PRICES[symbol][-1]}


def read_trend(closes):
    rises = [after > before for before, after in itertools.pairwise(closes)]
    return {"score": sum(rises) / len(rises)}


async def read_mood(symbol):
    await asyncio.sleep(0.01)  # where a news service would be asked
    good = ["beat" in headline for headline in HEADLINES[symbol]]
    return {"confidence": sum(good) / len(good)}


class PaperBroker:
    def __init__(self, account):
        self.account = account

    def handler(self, symbol, amount, price, signals):
        return {"trade_id": f"{self.account}-{symbol}-{amount:g}", "cost": amount * price, "signals": signals}


def stand_aside(reason):
    return {"trade_id": None, "reason": reason}


def looks_good(context):
    return context["technical.score"] > 0.7 and context["sentiment.confidence"] > 0.8


order = {
    "symbol": ref("symbol"),
    "amount": ref("amount"),
    "price": ref("market_data.last"),
    "signals": ref("technical"),
}

trading = Workflow(
    "trading",
    sequence(
        step("market_data", fetch_prices, {"symbol": ref("symbol")}),
        parallel(
            step("technical", read_trend, {"closes": ref("market_data.closes")}, retries=3, store_io=True),
            step("sentiment", read_mood, {"symbol": ref("symbol")}, timeout=30),
        ),
        branch(
            looks_good,
            {
                True: step("execute", PaperBroker("paper"), order),
                False: step("skip", stand_aside, {"reason": "the trend or the news is too weak"}),
            },
        ),
    ),
    description="Buys a stock when its trend and its news agree.",
    input_schema={
        "type": "object",
        "properties": {"symbol": {"enum": list(PRICES)}, "amount": {"type": "number", "exclusiveMinimum": 0}},
        "required": ["symbol", "amount"],
    },
    output_schema={
        "type": "object",
        "properties": {"trade_id": {"type": ["string", "null"]}},
        "required": ["trade_id"],
    },
)

if __name__ == "__main__":
    for symbol in PRICES:
        result = trading.run({"symbol": symbol, "amount": 10}, runtime=sys.argv[1] if sys.argv[1:] else None)
        print(symbol, result.output)
        for entry in result.log.steps.values():
            print(f"  {entry.id:12} {entry.status:10} {entry.seconds * 1000:7.1f} ms")
