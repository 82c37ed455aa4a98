"""Grow, shrink or keep a pool of agents, by its workload and its results.

python examples/hiring_workflow.py [local|ray]
"""

import sys
from statistics import mean

from pydantic import BaseModel, Field

from beam_ray.workflow import Workflow, branch, ref, sequence, step

TASKS_PER_AGENT, PASS_MARK = 10, 0.5
APPLICANTS = {"ada": ("sql", 0.9), "bo": ("sql", 0.4), "cy": ("french", 0.8), "di": ("law", 0.95)}


class Pool(BaseModel):
    scores: dict[str, float] = Field(min_length=1)
    open_tasks: int = Field(ge=0)
    skills_wanted: list[str] = []


class Roster(BaseModel):
    agents: list[str]
    change: str


def measure(scores, open_tasks):
    needed = -(-open_tasks // TASKS_PER_AGENT)
    return {
        "agents": list(scores),
        "load": open_tasks / (TASKS_PER_AGENT * len(scores)),
        "quality": mean(scores.values()),
        "vacancies": max(1, needed - len(scores)),
        "weak": [name for name, score in scores.items() if score < PASS_MARK],
    }


def direction(context):
    load, quality = context["metrics.load"], context["metrics.quality"]
    if load > 0.8 and quality > 0.7:
        return "scale_up"
    return "scale_down" if quality < PASS_MARK else "maintain"


def search(skills):
    return {"results": [name for name, (skill, _) in APPLICANTS.items() if skill in skills]}


def interview(candidates, places):
    passed = [name for name in candidates if APPLICANTS[name][1] >= PASS_MARK]
    return {"approved": sorted(passed, key=lambda name: -APPLICANTS[name][1])[:places]}


def onboard(agents, hired):
    return {"agents": agents + hired, "change": f"hired {', '.join(hired) or 'nobody'}"}


def review(weak, scores):
    best = max(scores, key=scores.get)  # somebody has to take over the open tasks
    return {"leaving": [name for name in weak if name != best], "heir": best}


def release(agents, leaving, heir):
    staying = [name for name in agents if name not in leaving]
    return {"agents": staying, "change": f"released {', '.join(leaving) or 'nobody'}; {heir} takes their tasks"}


def carry_on(agents):
    return {"agents": agents, "change": "none"}


grow = sequence(
    step("search", search, {"skills": ref("skills_wanted")}),
    step("interviews", interview, {"candidates": ref("search.results"), "places": ref("metrics.vacancies")}),
    step("onboarding", onboard, {"agents": ref("metrics.agents"), "hired": ref("interviews.approved")}),
)
shrink = sequence(
    step("review", review, {"weak": ref("metrics.weak"), "scores": ref("scores")}),
    step(
        "release",
        release,
        {"agents": ref("metrics.agents"), "leaving": ref("review.leaving"), "heir": ref("review.heir")},
    ),
)
keep = step("maintenance", carry_on, {"agents": ref("metrics.agents")})

hiring = Workflow(
    "hiring",
    sequence(
        step("metrics", measure, {"scores": ref("scores"), "open_tasks": ref("open_tasks")}),
        branch(direction, {"scale_up": grow, "scale_down": shrink, "maintain": keep}, id="decision"),
    ),
    description="Fits a pool of agents to its work.",
    input_schema=Pool,
    output_schema=Roster,
)

POOLS = [
    Pool(scores={"eve": 0.9, "flo": 0.8}, open_tasks=38, skills_wanted=["sql", "french"]),
    Pool(scores={"eve": 0.6, "flo": 0.2, "gus": 0.3}, open_tasks=12),
    Pool(scores={"eve": 0.9, "flo": 0.8}, open_tasks=9),
]

if __name__ == "__main__":
    for pool in POOLS:
        result = hiring.run(pool, runtime=sys.argv[1] if sys.argv[1:] else None)
        print(f"{result.log.steps['decision'].arm}: {result.output}")
