from examples.hiring_workflow import POOLS, hiring
from examples.trading_workflow import trading


def test_trading(runtime):
    bought, passed = (trading.run({"symbol": symbol, "amount": 10}, runtime=runtime) for symbol in ("ACME", "DULL"))
    assert bought.output == {"trade_id": "paper-ACME-10", "cost": 1070, "signals": {"score": 1.0}}
    assert bought.log.steps["technical"].inputs == {"closes": [98, 99, 101, 104, 107]}
    assert passed.output["trade_id"] is None
    assert (bought.log.steps["skip"].status, passed.log.steps["execute"].status) == ("skipped", "skipped")


def test_hiring(runtime):
    results = [hiring.run(pool, runtime=runtime) for pool in POOLS]
    assert [(result.log.steps["decision"].arm, result.output.agents) for result in results] == [
        ("scale_up", ["eve", "flo", "ada", "cy"]),
        ("scale_down", ["eve"]),
        ("maintain", ["eve", "flo"]),
    ]
