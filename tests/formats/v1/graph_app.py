"""The graph whose runs are in graph/. They are filed under this file's text, so it is never edited."""

from typing import TypedDict

from langgraph.graph import START, StateGraph

from beam_ray.integrations.langgraph import create_beam_node, report_usage

ROWS = [{"question": f"{n}+7", "answer": n + 7} for n in range(12)]
OPTIONS = {"budget_tokens": 100_000, "max_loss": 30, "llm": {"price": {"input": 1, "output": 2}}}
solved = []


class State(TypedDict):
    question: str
    draft: str
    answer: str


@create_beam_node
def solver(state: State) -> dict:
    report_usage(40, 60)
    solved.append(state["question"])
    return {"draft": f"It is {sum(map(int, state['question'].split('+')))}"}


@create_beam_node(on_skip=lambda state: {"answer": state["draft"]})
def reviewer(state: State) -> dict:
    report_usage(200, 100)
    return {"answer": f"I agree. {state['draft']}"}


app = StateGraph(State).add_sequence([solver, reviewer]).add_edge(START, "solver").compile()
