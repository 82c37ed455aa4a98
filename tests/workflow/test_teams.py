"""Agents and teams as steps, and a workflow as an agent. Tokens are compared with the endpoint's own count."""

import importlib
import json
import os
import sys

import pytest

from beam_ray import AgentGraph, AgentNode, BEAMConfig, CallFailed, EndpointError, InputError
from beam_ray.utils.fingerprints import fingerprint
from beam_ray.workflow import Continue, Workflow, WorkflowFailed, ref, sequence, step
from tests.endpoint import error, prompt_of


def alone(execute_fn, runtime="local"):
    return AgentGraph(BEAMConfig(agents=[{"name": "a", "execute_fn": execute_fn}], decision_method="direct"), runtime)


def test_all_runs_share_one_set_of_actors(runtime):
    agent = AgentNode(execute_fn=lambda state: f"{state['task']} {os.getpid()}")
    with Workflow("w", step("ask", agent), runtime=runtime) as workflow:
        [output] = {workflow.run({"task": "hi"}).output for _ in range(3)}
    assert output.startswith("hi ")
    assert (output == f"hi {os.getpid()}") == (runtime == "local")


def test_a_local_run_keeps_its_team_in_the_process_though_it_is_on_ray(ray_cluster):
    body = step("ask", alone(lambda state: os.getpid(), runtime=None))
    assert Workflow("w", body).run({"task": ""}, runtime="local").output == str(os.getpid())


def test_agents_and_teams_go_through_the_gate_and_are_counted(endpoint, tmp_path):
    config = BEAMConfig(llm=endpoint.llm(), agents=[{"name": "solver", "count": 2}])
    AgentGraph(config).save(tmp_path / "team.json")
    refusals = [error(500, "busy")]
    endpoint.respond = lambda body: refusals.pop() if refusals else "42"
    writer = AgentNode(llm=endpoint.llm(), user_prompt_template="Explain {number}")
    inner = Workflow("inner", step("team", config))
    body = sequence(
        step("saved", tmp_path / "team.json"), step("nested", inner), step("agent", writer, {"number": ref("saved")})
    )
    log = Workflow("w", body).run({"task": "6 x 7"}, runtime="local").log
    assert (endpoint.calls, log.steps["saved"].attempts) == (7, 1)
    assert log.tokens == sum(entry.tokens for entry in log.steps.values()) == endpoint.tokens
    assert "Explain 42" in prompt_of(endpoint.requests[-1])
    with pytest.raises(InputError, match=r"step agent: .*number"):
        Workflow("w", step("agent", writer, {"numbr": 1}))


def test_an_agent_gets_a_parameter_named_answer(endpoint):
    grader = AgentNode(llm=endpoint.llm(), user_prompt_template="Is {answer} right?")
    Workflow("w", step("grade", grader, {"answer": 42})).run(runtime="local")
    assert "Is 42 right?" in prompt_of(endpoint.requests[0])


def test_a_failed_team_counts_what_it_had_used(endpoint):
    endpoint.respond = lambda body: error(400, "too long", "context_length_exceeded") if endpoint.calls else "42"
    config = BEAMConfig(llm=endpoint.llm(), agents=[{"name": "solver"}])
    result = Workflow("w", step("team", config, fallback=Continue("?"))).run({"task": "t"}, runtime="local")
    assert (result.output, result.log.tokens) == ("?", endpoint.tokens)


def test_a_wrong_key_is_not_retried_and_stops_an_outer_team(endpoint):
    endpoint.respond = lambda body: error(401, "bad key")
    workflow = Workflow("w", step("ask", AgentNode(llm=endpoint.llm()), retries=3), runtime="local")
    with pytest.raises(WorkflowFailed):
        workflow.run({"task": "t"})
    assert len(endpoint.requests) == 1
    with pytest.raises(EndpointError):
        alone(workflow).answer("t")


def test_a_missing_key_is_found_before_the_first_step(endpoint):
    keyless = AgentNode(llm=endpoint.llm(api_key_env="NO_SUCH_KEY"))
    body = sequence(step("a", AgentNode(llm=endpoint.llm())), step("b", keyless))
    with pytest.raises(InputError, match=r"step b: .*NO_SUCH_KEY"):
        Workflow("w", body).run({"task": "t"}, runtime="local")
    assert not endpoint.requests


def test_a_failed_workflow_fails_only_its_task():
    schema = {"properties": {"task": {"type": "string"}}, "additionalProperties": False}
    body = step("a", lambda text: 1 / len(text), {"text": ref("task")})
    team = alone(Workflow("w", body, input_schema=schema, runtime="local"))
    assert team.answer("ab").output == "0.5"
    for task, message in [("", "ZeroDivisionError"), (1, "input.task")]:
        with pytest.raises(CallFailed, match=message):
            team.answer({"task": task})


MODULE = """
from beam_ray import AgentNode
from beam_ray.workflow import Workflow, ref, step

flow = Workflow("w", step("ask", AgentNode(llm={llm})), output={{"said": ref("ask")}}, runtime={runtime!r})
"""


def test_a_workflow_is_saved_as_an_agent_and_reports_its_tokens(runtime, endpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("LATE_KEY", "sesame")  # the cluster was started without it
    (tmp_path / "my_flows.py").write_text(MODULE.format(llm=endpoint.llm(api_key_env="LATE_KEY"), runtime=runtime))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "my_flows", raising=False)
    alone(importlib.import_module("my_flows").flow).save(tmp_path / "team.json")
    assert '"my_flows:flow"' in (tmp_path / "team.json").read_text()
    with AgentGraph.load(tmp_path / "team.json", runtime) as team:
        answer = team.answer("6 x 7")
    assert json.loads(answer.output) == {"said": "The answer is 42"}
    assert answer.cost.tokens == endpoint.tokens > 0
    assert endpoint.headers[0]["Authorization"] == "Bearer sesame"


class Precision:
    def __init__(self, digits):
        self.digits = digits


def test_an_edited_workflow_gets_no_stale_replies(endpoint):
    def edition(prompt="Be brief.", digits=1, code=round):
        agent = AgentNode(llm=endpoint.llm(), system_prompt=prompt)
        inner = Workflow("inner", step("b", lambda f, digits: f(digits), {"f": code, "digits": digits}))
        return fingerprint(Workflow("w", sequence(step("a", agent), step("inner", inner))))

    assert edition() == edition()
    assert len({edition(), edition(prompt="Be long."), edition(digits=2), edition(code=abs)}) == 4
    assert edition(digits=Precision(1)) == edition(digits=Precision(1)) != edition(digits=Precision(2))
