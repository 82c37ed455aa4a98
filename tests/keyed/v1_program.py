"""The program that wrote tests/formats/v1/keyed.sqlite, when a store held only replies and the bill."""

from beam_ray import AgentNode, BEAMConfig
from beam_ray.keyed import AgentConfig, AgentEnvelope, Complete, LlmRequest, RunAgent
from beam_ray.workflow import Continue, Stop, Workflow, branch, parallel, ref, sequence, step

LLM = {"model_name": "m", "base_url": "http://127.0.0.1:8123/v1", "max_tokens": 50}

ask = AgentNode(id="ask", llm=LLM)
arms = {"no": step("c", ask, fallback=Stop("no"))}
body = sequence(parallel(step("a", ask, fallback=Continue("?"))), branch(ref("a"), arms, otherwise=step("b", ask)))
TEAMS = {
    "panel": BEAMConfig(llm=LLM, agents=[{"name": "clerk", "count": 2}], decision_method="direct"),
    "flow": BEAMConfig(
        agents=[{"name": "flow", "execute_fn": Workflow("flow", body, runtime="local")}], decision_method="direct"
    ),
}


async def agent(ctx):
    ctx.memory["count"] = ctx.memory.get("count", 0) + 1
    ctx.act("notify")
    task = ctx.single_event.decode()
    replies = [await ctx.call_model(LlmRequest(messages=[task]))]
    replies += [await ctx.call_team("panel", {"task": task, "answer": "42"}), await ctx.call_team("flow", task)]
    return Complete([reply.text for reply in replies])


def two_runs(store, **settings):
    runner = RunAgent(agent, AgentConfig(lambda: LLM, teams=TEAMS, store=store, **settings), "local")
    first = runner.run([AgentEnvelope("ana", 1, "late"), AgentEnvelope("ana", 2, "lost", event_id="offset-1")])
    return first, runner.run([AgentEnvelope("ana", 3, "broken")] * 2, memory=first.memory)
