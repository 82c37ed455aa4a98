"""`optimize_graph`: from a LangGraph app and examples to the nodes that it can skip."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel
from pydantic import ValidationError

from beam_ray.api.inputs import DataSource, budget_of, digest, paths_among, settings_from
from beam_ray.api.runtime import prepare
from beam_ray.api.workspace import claim
from beam_ray.core.errors import InputError
from beam_ray.core.plan import Call, Plan
from beam_ray.data.cases import Examples, distinct, read_cases
from beam_ray.integrations.langgraph.app import App, Output
from beam_ray.integrations.langgraph.lab import GraphLab
from beam_ray.integrations.langgraph.meter import OTHERS
from beam_ray.integrations.langgraph.plan import SkipPlan
from beam_ray.integrations.langgraph.report import report_of
from beam_ray.models.config import LLMConfig
from beam_ray.models.stack import Stack
from beam_ray.models.store import Store
from beam_ray.programs.settings import OptimizationConfig
from beam_ray.programs.team.config import BEAMConfig
from beam_ray.programs.team.node import AgentNode
from beam_ray.programs.team.storage import explain
from beam_ray.programs.team.team import Team
from beam_ray.utils.loops import run_sync

SETTINGS = ("budget_tokens", "budget_usd", "max_loss", "cost_weight", "minimize", "seed")
RUNS_AT_ONCE = 16


def optimize_graph(
    graph: Pregel,
    data: DataSource,
    scorer: str | Callable[[str, str], float] = "exact",
    *,
    inputs: Callable[[dict[str, Any]], Any] | None = None,
    output: Output | None = None,
    out: str | Path | None = None,
    answer_field: str | None = None,
    config: RunnableConfig | None = None,
    context: Any = None,
    llm: LLMConfig | dict[str, Any] | None = None,
    judge: Any = None,
    **settings: Any,
) -> SkipPlan:
    """Find the decorated nodes that a compiled graph is as good without. Give `budget_tokens` or `budget_usd`.

    A row, less its answer, is the graph's input, unless `inputs` makes one of it. `output` is the key of the state that
    is scored, or a function of the state. `out` is a folder that keeps the runs, for a resume, and gets plan.json.
    `llm` states the `price`, the `max_tokens` of a model with no cap, and in `max_concurrency` the runs at once.
    """
    from beam_ray.integrations.langgraph.elimination import eliminate  # an app that only applies a plan needs no SciPy

    app = App(graph, inputs, output, config, context)
    team = _team_of(app, scorer, llm, judge)
    chosen, examples = _checked(settings, team), _examples(team, data, answer_field)
    with ExitStack() as stack:
        folder = Path(out or stack.enter_context(tempfile.TemporaryDirectory(prefix="beam-ray-")))
        workspace = stack.enter_context(claim(folder / "store", [folder / "plan.json"], paths_among(data)))
        store = stack.enter_context(closing(Store(workspace.store)))
        lab = GraphLab(app, team, Stack(budget_of(chosen), store))
        finding = run_sync(eliminate(lab, examples.cases, chosen))
        masks = {name: name not in lab.skipped(finding.plan) for name in app.nodes}
        plan = SkipPlan(masks, report_of(lab, examples, chosen, finding))
        workspace.make_way(digest(app.identity, examples.signature, chosen, masks))
        plan.save(folder / "plan.json")
    return plan


def _team_of(app: App, scorer: Any, llm: Any, judge: Any) -> Team:
    """The graph as the search sees it. Its members are never called."""
    if scorer == "judge" and not judge:
        raise InputError('judge: the judge scorer needs a model. Give judge={"llm": ..., "rubric": ...}.')
    try:
        limits = LLMConfig.model_validate(llm or {}).over(LLMConfig(max_concurrency=RUNS_AT_ONCE))
        config = BEAMConfig(topology="debate", decision_method="direct", scorer=scorer, judge=judge)  # type: ignore[arg-type]
    except ValidationError as error:
        raise InputError(explain(error, BEAMConfig)) from None
    kept = {name: node.keep for name, node in app.nodes.items()} | {OTHERS: True}
    team = Team.build(config, [AgentNode(name, llm=limits, execute_fn=dict, keep=keep) for name, keep in kept.items()])
    full = Plan(frozenset(), tuple(Call(0, agent) for agent in range(len(kept))), "majority")
    return replace(team, full=full, plan=full)


def _checked(given: dict[str, Any], team: Team) -> OptimizationConfig:
    if unknown := sorted(given.keys() - SETTINGS):
        raise InputError(f"{', '.join(unknown)}: a graph's search has no such setting. It has {', '.join(SETTINGS)}.")
    settings = settings_from(given)
    if not budget_of(settings):
        raise InputError("a search needs a budget. Give budget_tokens or budget_usd.")
    in_dollars = settings.budget_usd is not None or settings.minimize == "cost"
    if in_dollars and not team.members[0].price.known:
        raise InputError('dollars need a price per million tokens. Give llm={"price": {"input": 0.15, "output": 0.6}}.')
    prepare(team.nodes, need_prices=in_dollars)
    return settings


def _examples(team: Team, data: DataSource, answer_field: str | None) -> Examples:
    """Columns keep their names, which are the keys of the graph's state."""
    rows = list(read_cases(data, answer_field=answer_field, need_task=False))
    cases = distinct(rows)
    usable = [case for case in cases if case.answer is not None] or cases
    for case in usable:
        if team.scorer and case.answer is not None:
            team.scorer.check_label(case.answer)
    signature = digest([(case.key, case.answer) for case in usable])
    return Examples(usable, len(rows) - len(cases), len(cases) - len(usable), signature)
