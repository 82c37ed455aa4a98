"""Runs a graph under a plan, for the search.

Each decorated node is an agent of a one-round team with no messages, and a plan hears those that run. To the ledger,
a whole run of the graph is one call: it is reserved, retried, settled and stored as one.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig

from beam_ray.core.errors import BudgetExhausted, CallFailed, InputError
from beam_ray.core.messages import Reply, Request
from beam_ray.core.plan import Call, Plan
from beam_ray.core.trace import Job, Trace, Turn
from beam_ray.core.usage import Cost, Usage
from beam_ray.engine.runner import Runner
from beam_ray.engine.scheduler import Memo
from beam_ray.integrations.langchain.failures import causes_of, endpoint_failure
from beam_ray.integrations.langgraph.app import App
from beam_ray.integrations.langgraph.meter import Meter, metering
from beam_ray.models.budgeted import Budgeted
from beam_ray.models.model import Account, Context
from beam_ray.models.stack import Stack
from beam_ray.programs.team.team import Team

# A node that ends a loop may be the one that is skipped. Such a run stops at this multiple of the longest full one.
RUNAWAY = 3
SILENT_RUNS = 10  # without a token, after which the graph is taken to report none


class OutOfBudget(CallFailed):
    """Unlike BudgetExhausted, it tells the ledger what the stopped run has cost."""


class GraphLab(Runner):
    def __init__(self, app: App, team: Team, stack: Stack) -> None:
        """The last member of `team` stands for the nodes that are not decorated."""
        super().__init__(team, stack)
        self._app, self._provider = app, team.members[-1].provider(self._attempt)
        self._budgeted = Budgeted(self._provider, stack.ledger)
        self._model = stack.wrap(self._provider, self._budgeted)
        self._running: set[Meter] = set()
        self._runs = self._most_tokens = self._most_steps = 0
        self._most_written = self._provider.settings.max_tokens
        self.crashes: dict[Plan, str] = {}  # the first of each lean plan

    def skipped(self, plan: Plan) -> list[str]:
        return [node.id for agent, node in enumerate(self.team.members) if agent not in plan.agents]

    async def measure(self, jobs: Sequence[Job], width: int | None = None) -> list[Trace]:
        return await super().measure(jobs, width or self._provider.settings.max_concurrency)

    async def answer(self, job: Job, memo: Memo | None = None) -> Trace:
        """A lean run that crashes scores 0. A run that an endpoint failed, or a full one that crashes, has no score."""
        plan, account = job.plan or self.team.base, Account()
        request = Request(state={"graph": self._app.identity, "row": job.inputs, "skipped": self.skipped(plan)})
        try:
            context = Context(job.scope, job.sample, self.team.members[-1].id, account=account)
            run = json.loads((await self._model.complete(request, context)).text)
            output, score = run.get("output", ""), None
            if "crash" in run:
                self.crashes.setdefault(plan, run["crash"])
                score = 0.0
            elif job.label is not None:
                score = await self._score(job, job.label, output, account)
        except (BudgetExhausted, CallFailed) as error:
            failed = None if isinstance(error, BudgetExhausted | OutOfBudget) else "the graph"
            return Trace(None, None, None, Cost(), account.paid, 0, [], str(error), failed)
        if plan == self.team.base:
            self._learn_limits(run)
        turns = [self._turn(call, run) for call in plan.heard]
        return Trace(output, self.team.extract(output), score, self._cost(turns), account.paid, run["steps"], turns)

    def _turn(self, call: Call, run: dict[str, Any]) -> Turn:
        """Each has the text of the whole run: only if all of that repeats would another sample tell nothing."""
        return Turn(call, Reply(run["said"], *run["tokens"].get(self.team.node(call).id, ())), 0.0)

    def _learn_limits(self, run: dict[str, Any]) -> None:
        self._runs += 1
        self._most_steps = max(self._most_steps, run["steps"])
        self._most_tokens = max(self._most_tokens, sum(read + written for read, written, _ in run["tokens"].values()))
        if self._runs >= SILENT_RUNS and not self._most_tokens:
            raise InputError(
                "the graph reports no tokens, so there is nothing to save and no budget can hold. Call its models "
                "through LangChain, or call report_usage in each node that does not."
            )

    async def _attempt(self, request: Any) -> Reply:
        is_lean = bool(request.state["skipped"])
        meter = Meter(self._app.nodes, self._check_lean if is_lean else self._check_budget, self._most_written)
        config: RunnableConfig = {"callbacks": [meter]}
        if is_lean:
            config["recursion_limit"] = RUNAWAY * self._most_steps + 10
        token = metering.set(meter)
        self._running.add(meter)
        try:
            run: dict[str, Any] = {
                "output": await self._app.run(request.state["row"], request.state["skipped"], config)
            }
            if meter.stopped:  # a node has caught it, so the output is not the graph's
                raise meter.stopped
        except Exception as raised:
            error = meter.stopped or raised
            in_a_call = any(cause in meter.failures for cause in causes_of(error))
            said = f"{type(error).__name__}: {error}".partition("\n")[0][:300]
            failure = endpoint_failure(error, "the graph's model")
            if not failure and (not is_lean or in_a_call):
                failure = CallFailed(said)
            if isinstance(failure, OutOfBudget) and meter.total_tokens:  # or the next run would spend as much again
                self._budgeted.expect(Usage(2 * meter.prompt_tokens, 2 * meter.completion_tokens))
            if isinstance(failure, CallFailed):
                read, written = meter.billed
                failure.billed = Usage(read, written + meter.most_written * (failure.billed is None and not in_a_call))
            if failure:
                raise failure from None
            run = {"crash": said}
        finally:
            self._running.discard(meter)
            self._most_written = max(self._most_written, meter.most_written)
            metering.reset(token)
        run |= {
            "tokens": meter.by_node,
            "steps": meter.steps,
            "said": "".join(sorted(meter.replies)) + run.get("output", ""),
        }
        reply = Reply(json.dumps(run), *meter.billed)
        if "output" in run:
            self._budgeted.expect(reply.usage.plus(reply.usage))  # twice the dearest run
            # And at least its peak, so that a like run waits for room at the start and is not stopped half way.
            self._budgeted.expect(Usage(meter.peak[0] + 2, meter.peak[1] + 2))
        return reply

    def _check_budget(self, meter: Meter) -> None:
        """Nothing caps a run, so each call must fit beside all that the runs in flight have used and may yet use."""
        ledger, running = self.stack.ledger, self._running.copy()
        bill = ledger.spent
        for each in running:
            bill = bill.plus(self._provider.price.cost(Usage(*each.billed)))
        if meter not in running or ledger.budget.share(bill) > 1:  # a thread may outlive its run
            raise OutOfBudget(f"the budget of {ledger.budget} is spent")

    def _check_lean(self, meter: Meter) -> None:
        self._check_budget(meter)
        if meter.total_tokens > RUNAWAY * self._most_tokens:
            raise RuntimeError(f"it was stopped at {RUNAWAY} times the tokens of the dearest full run")
