"""Measuring the team as written, which every plan is compared with."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from beam_ray.core.errors import BeamRayError
from beam_ray.core.messages import Reply
from beam_ray.core.plan import DECISION, Call, Plan
from beam_ray.engine.runner import Answer
from beam_ray.engine.scheduler import Turn
from beam_ray.search.evaluator import Evaluator, Run
from beam_ray.search.forecast import Forecast
from beam_ray.search.shapes import alone
from beam_ray.search.space import Space

PILOT_CASES, REPEAT_CASES, FIRST_STEP = 6, 32, 128
BASELINE_SHARE = 0.45  # of the budget; with more cases than that pays for, the search uses fewer
REFERENCE = -1  # the sample that stands in for labels. No plan shares its calls, which would feign agreement.


async def measure_baseline(evaluator: Evaluator) -> None:
    full, evidence = evaluator.space.full, evaluator.evidence
    await evaluator.read_meter("", 1.0)
    with evaluator.spending(BASELINE_SHARE * (1.5 if evaluator.agreement else 1)):
        await _pilot(evaluator)
        if evaluator.agreement:
            await _make_references(evaluator)
        await evaluator.measure([full])
    evidence.cases = 1 + max((case for case, _ in evidence.records[full].runs), default=0)
    evaluator.learn_costs()


async def _pilot(evaluator: Evaluator) -> None:
    """Run a few cases twice, to learn what a run costs and who merely repeats a reply."""
    space, second = evaluator.space, REFERENCE if evaluator.agreement else 1

    def twice(plans: list[Plan], cases: int) -> list[list[Run]]:
        return [
            [(plan, case, sample) for plan in plans for sample in (0, second)] for case in range(evaluator.size)[:cases]
        ]

    pilot = twice([space.full], PILOT_CASES)
    once = [[(space.full, case, 0)] for case in range(PILOT_CASES, min(FIRST_STEP, evaluator.size))]
    blind = max(1, _runs_surely_affordable(evaluator) - PILOT_CASES)
    done = await evaluator.run([*pilot, *once][:blind])
    evaluator.learn_costs()
    done += await evaluator.run(pilot[blind:])
    if done and all(answer.failed_agent for _, answer in done):
        raise BeamRayError(f"the team as written failed on every case that was tried: {evaluator.first_error}.")
    evaluator.learn_costs()
    # A model that is sure of its answers repeats them too, so suspects face more cases.
    suspects = {space.identities[agent]: agent for agent in sorted(_repeaters(space, done), reverse=True) if agent >= 0}
    with evaluator.spending(0.25):
        probes = {alone(Call(0, agent)) if space.shares_calls else space.full: None for agent in suspects.values()}
        done += await evaluator.run(twice(list(probes), REPEAT_CASES))
    evaluator.repeaters = _repeaters(space, done)


def _runs_surely_affordable(evaluator: Evaluator) -> int:
    """Before any cost is known: as if every reply ran to its cap. A wide first step keeps the endpoint busy."""
    space = evaluator.space
    if space.caps.keys() != space.prices.keys():
        return 0
    task = max(sum(map(len, case.inputs.values())) for case in evaluator.cases[:FIRST_STEP])
    longest = [
        Turn(call, Reply("", task + sum(space.caps[source.agent] for source in reads), space.caps[call.agent]), 0.0)
        for call, reads in space.full.turns.items()
    ]
    price = evaluator.budget.share(Forecast(space, [longest]).whole)
    return int(evaluator.available / price) if price > 0 else FIRST_STEP


def _repeaters(space: Space, done: list[tuple[Run, Answer]]) -> frozenset[int]:
    """The agents that were asked something twice and never varied. Copies of one agent are judged together."""
    kind = dict(enumerate(space.identities)) | {DECISION.agent: ""}
    replies: defaultdict[tuple[Any, ...], list[str]] = defaultdict(list)
    for (plan, case, _), answer in done:
        texts = {turn.call: turn.reply.text for turn in answer.turns}
        for call, text in texts.items():
            replies[call, plan, case, *(texts[source] for source in plan.turns[call])].append(text)
    tested = {kind[call.agent] for (call, *_), texts in replies.items() if len(texts) > 1}
    varied = {kind[call.agent] for (call, *_), texts in replies.items() if len(set(texts)) > 1}
    return frozenset(agent for agent in kind if kind[agent] in tested - varied)


async def _make_references(evaluator: Evaluator) -> None:
    full, extract = evaluator.space.full, evaluator.space.extract
    samples = (0,) if evaluator.repeats_itself(full) else (0, REFERENCE)
    done = await evaluator.run([[(full, case, sample) for sample in samples] for case in range(evaluator.size)])
    outputs = {case: answer.output for (_, case, sample), answer in done if sample == samples[-1]}
    usable = {case: output for case, output in outputs.items() if output and (not extract or extract(output))}
    if any(outputs.values()) and not usable:
        raise BeamRayError("the scorer finds no answer in any of the team's outputs. Choose a scorer that fits them.")
    evaluator.narrow(usable)
