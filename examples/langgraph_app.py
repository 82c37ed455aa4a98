"""Find the redundant nodes of a LangGraph app. The model is simulated, so this needs no key.

The app answers questions about stock. It plans, looks the item up, gathers two opinions side by side, solves, and
reviews. The simulated model needs the looked-up facts, and gains nothing from the plan, the opinions or the review.

    python examples/langgraph_app.py
"""

import operator
import re
import zlib
from typing import Annotated, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import START, StateGraph

from beam_ray.integrations.langchain import LangChainCallbackHandler
from beam_ray.integrations.langgraph import apply_beam_masks, create_beam_node, optimize_graph


def stock_of(item: int) -> int:
    return 20 + item * 37 % 80


class SimulatedModel(BaseChatModel):
    """Put any chat model in its place. This one bills four characters as a token, and slips on one task in ten."""

    @property
    def _llm_type(self) -> str:
        return "simulated"

    def _generate(self, messages, stop=None, run_manager=None, **kwargs) -> ChatResult:
        prompt = messages[-1].text
        item, sold = map(int, re.search(r"item (\d+) after selling (\d+)", prompt).groups())
        if prompt.startswith("Look up"):
            text = f"In stock: {stock_of(item)}."
        elif prompt.startswith("Solve"):
            known = re.search(r"In stock: (\d+)", prompt)
            slips = zlib.crc32(str(item).encode()) % 10 == 0
            text = f"The answer is {int(known[1]) - sold + slips}" if known else "The stock is not known."
        elif prompt.startswith("Review"):
            text = "Each step has been checked once more, and holds. " * 4 + prompt.rpartition("Draft: ")[2]
        else:
            text = "There are several things to weigh here, and each deserves some care. " * 6
        read, written = len(prompt) // 4, len(text) // 4
        usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
        return ChatResult(generations=[ChatGeneration(message=AIMessage(text, usage_metadata=usage))])


model = SimulatedModel()


class State(TypedDict):
    question: str
    notes: Annotated[list[str], operator.add]
    answer: str


def ask(order: str, state: State, draft: str = "") -> str:
    return model.invoke("\n".join([order, state["question"], *state["notes"], draft])).text


@create_beam_node
def planner(state: State) -> dict:
    return {"notes": [ask("Make a plan.", state)]}


@create_beam_node
def lookup(state: State) -> dict:
    return {"notes": [ask("Look up the item.", state)]}


@create_beam_node
def optimist(state: State) -> dict:
    return {"notes": [ask("Say what could go right.", state)]}


@create_beam_node
def sceptic(state: State) -> dict:
    return {"notes": [ask("Say what could go wrong.", state)]}


@create_beam_node
def solver(state: State) -> dict:
    return {"answer": ask("Solve it.", state)}


@create_beam_node
def reviewer(state: State) -> dict:
    return {"answer": ask("Review the draft.", state, f"Draft: {state['answer']}")}


def build():
    graph = StateGraph(State)
    for node in planner, lookup, optimist, sceptic, solver, reviewer:
        graph.add_node(node)
    graph.add_edge(START, "planner")
    for branch in "lookup", "optimist", "sceptic":
        graph.add_edge("planner", branch)
    graph.add_edge(["lookup", "optimist", "sceptic"], "solver")
    graph.add_edge("solver", "reviewer")
    return graph.compile()


def examples(items: range) -> list[dict]:
    return [
        {"question": f"What is left of item {item} after selling {item % 17}?", "answer": stock_of(item) - item % 17}
        for item in items
    ]


def main() -> None:
    app = build()
    plan = optimize_graph(app, examples(range(100)), "number", budget_tokens=1_500_000)
    print(plan)

    unseen = examples(range(1000, 1040))
    print(f"\nOn {len(unseen)} new questions (simulated model):")
    for name, graph in ("before", app), ("after", apply_beam_masks(app, plan)):
        usage = LangChainCallbackHandler()
        states = graph.batch([{"question": row["question"]} for row in unseen], {"callbacks": [usage]})
        right = sum(state["answer"].endswith(f" {row['answer']}") for state, row in zip(states, unseen, strict=True))
        print(f"  {name:<6} {usage.total_tokens:>7,} tokens, {usage.calls:>3} calls, {right} right")


if __name__ == "__main__":
    main()
