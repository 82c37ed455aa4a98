"""One team three ways: ours, LangGraph with ChatOpenAI as its docs recommend, and bare aiohttp as the floor."""

import asyncio
import json
import operator
import subprocess
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any, TypedDict

import aiohttp

from beam_ray import BEAMConfig
from beam_ray.core.plan import DECISION, Call, Plan
from beam_ray.programs.team.team import Team

SYSTEM = "Solve the task and end with: The answer is N"
Answerer = Callable[[str], Awaitable[list[str]]]  # from a task to every call's reply, in the plan's order


def team(url: str, agents: int = 5, rounds: int = 2, concurrency: int = 64, **settings: Any) -> dict[str, Any]:
    """By default, eleven calls an answer."""
    llm = {"model_name": "m", "base_url": url, "temperature": 0.7, "max_concurrency": concurrency}
    members = [{"name": "solver", "count": agents, "system_prompt": SYSTEM}]
    return {"llm": llm, "agents": members, "num_rounds": rounds, "scorer": "number"} | settings


def plan_of(config: dict[str, Any]) -> Plan:
    return Team.build(BEAMConfig(**config)).plan


def write_inputs(folder: Path, config: dict[str, Any], rows: list[dict[str, str]]) -> list[str]:
    """The arguments that name them."""
    (folder / "team.yaml").write_text(json.dumps(config))
    (folder / "data.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return [str(folder / "team.yaml"), "--data", str(folder / "data.jsonl")]


def cli(*arguments: object) -> None:
    command = [str(Path(sys.executable).with_name("beam-ray")), *map(str, arguments)]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)


def _messages(task: str, heard: list[str]) -> list[dict[str, str]]:
    context = "".join(f"\n\nsolver wrote:\n{text}" for text in heard)
    return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": task + context}]


class State(TypedDict):
    task: str
    said: Annotated[dict[str, str], operator.or_]


def langgraph(url: str, plan: Plan) -> Answerer:
    from langchain_openai import ChatOpenAI
    from langgraph.graph import END, START, StateGraph

    model = ChatOpenAI(model="m", base_url=url, api_key="none", temperature=0.7, max_tokens=1000, timeout=60)
    name = {call: f"call{number}" for number, call in enumerate(plan.turns)}

    def node(call: Call) -> Any:
        async def speak(state: State) -> dict[str, Any]:
            reply = await model.ainvoke(_messages(state["task"], [state["said"][name[c]] for c in plan.turns[call]]))
            return {"said": {name[call]: reply.content}}

        return speak

    builder = StateGraph(State)
    for call, reads in plan.turns.items():
        builder.add_node(name[call], node(call))
        # Only the edges that no other edge implies, as a person would draw them.
        direct = [c for c in reads if not any(c != other and c in plan.needed_for((other,)) for other in reads)]
        builder.add_edge(
            [name[c] for c in direct] if len(direct) > 1 else name[direct[0]] if direct else START, name[call]
        )
    graph = builder.add_edge(name[DECISION], END).compile()

    async def answer(task: str) -> list[str]:
        said = (await graph.ainvoke({"task": task, "said": {}}))["said"]
        return [said[name[call]] for call in plan.turns]

    return answer


def bare(url: str, plan: Plan, session: aiohttp.ClientSession) -> Answerer:
    async def speak(task: str, reads: list[asyncio.Task[str]]) -> str:
        body = {"model": "m", "messages": _messages(task, [await reply for reply in reads]), "max_tokens": 1000}
        async with session.post(f"{url}/chat/completions", json=body) as response:
            return (await response.json())["choices"][0]["message"]["content"]

    async def answer(task: str) -> list[str]:
        replies: dict[Call, asyncio.Task[str]] = {}
        for call, reads in plan.turns.items():
            replies[call] = asyncio.create_task(speak(task, [replies[source] for source in reads]))
        return [await reply for reply in replies.values()]

    return answer


async def in_flight(width: int, tasks: list[str], answer: Callable[[str], Awaitable[Any]]) -> list[Any]:
    queue, results = iter(tasks), []

    async def work() -> None:
        for task in queue:
            results.append(await answer(task))

    await asyncio.gather(*(work() for _ in range(width)))
    return results
