import asyncio
import json
import subprocess
import sys

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import FakeListChatModel, FakeListLLM
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI

from beam_ray import AgentGraph, BEAMConfig, CallFailed, EndpointError, InputError, TryAgain, create_agent_node
from beam_ray.core.errors import RateLimited
from beam_ray.core.usage import Usage
from beam_ray.integrations import BeamChatModel, LangChainCallbackHandler, LangChainLLMWrapper, wrap_langchain_runnable
from beam_ray.utils.loops import run_sync
from tests.endpoint import error, prompt_of

KEY = "not-a-real-secret"
HELLO = [{"role": "user", "content": "Hello"}]


def maker(url, **settings):
    def make():
        from langchain_openai import ChatOpenAI

        return ChatOpenAI(model="m", base_url=url, api_key=KEY, **settings)

    return make


def team_of(*nodes, runtime="local", **config):
    graph = AgentGraph(BEAMConfig(decision_method="direct", **config), runtime)
    graph.add_nodes(nodes)
    return graph


def voters(endpoint, count=3):
    return BEAMConfig(llm=endpoint.llm(), agents=[{"name": "solver", "count": count}], decision_method="majority")


def test_wrapper_reports_real_tokens_and_caps_a_copy(endpoint):
    model = maker(endpoint.url)()
    llm = LangChainLLMWrapper(model)
    answer = team_of(create_agent_node(role="Solver", llm=llm)).answer("What is 6 x 7?")
    assert (answer.output, answer.cost.tokens) == ("The answer is 42", endpoint.tokens)
    assert not answer.turns[0].reply.estimated
    assert llm.gen(HELLO) == "The answer is 42"
    assert [body["max_completion_tokens"] for body in endpoint.requests] == [1000, 1000]
    assert model.max_tokens is None and model.root_async_client.max_retries == 2


def test_wrapper_keeps_the_models_own_cap_unless_told_otherwise(endpoint):
    model = maker(endpoint.url, max_tokens=50)()
    bound = model.bind(max_tokens=20)
    for llm in LangChainLLMWrapper(model), LangChainLLMWrapper(bound), LangChainLLMWrapper(bound, max_tokens=7):
        llm.gen(HELLO)
        assert endpoint.requests[-1]["max_completion_tokens"] == llm.config.max_tokens and llm.obeys_max_tokens
    assert [body["max_completion_tokens"] for body in endpoint.requests] == [50, 20, 7]


@pytest.mark.parametrize(
    ("status", "raised"), [(500, TryAgain), (429, RateLimited), (401, EndpointError), (400, CallFailed)]
)
def test_wrapper_makes_one_attempt_and_hides_the_key(endpoint, status, raised):
    endpoint.respond = lambda body: error(status, f"no, {KEY}")
    llm = LangChainLLMWrapper(maker(endpoint.url))
    with pytest.raises(raised) as caught:
        run_sync(llm.complete(HELLO))
    assert type(caught.value) is raised and len(endpoint.requests) == 1
    assert KEY not in f"{caught.value}{llm!r}{llm.identity}"


def test_a_wrapped_reasoning_model_gets_room_to_think(endpoint, runtime):
    endpoint.respond = lambda body: (
        "42" if body["max_completion_tokens"] > 3000 else endpoint.completion(body, "", "length")
    )
    with team_of(
        create_agent_node(role="Solver", llm=LangChainLLMWrapper(maker(endpoint.url))), runtime=runtime
    ) as team:
        assert team.answer("Hi").output == team.answer("Hi again").output == "42"
    assert [body["max_completion_tokens"] for body in endpoint.requests] == [1000, 4000, 4000]


def test_wrapper_marks_cut_and_unreported_replies(endpoint):
    endpoint.respond = lambda body: endpoint.completion(body, "<think>hm</think>So far", finish="length")
    reply = run_sync(LangChainLLMWrapper(maker(endpoint.url)).complete(HELLO))
    assert (reply.text, reply.cut, reply.tokens) == ("So far", True, endpoint.tokens)
    reply = run_sync(LangChainLLMWrapper(FakeListLLM(responses=["plain"])).complete(HELLO))
    assert (reply.text, reply.estimated) == ("plain", True)


def test_wrapper_pays_once_in_one_event_loop_after_another(endpoint):
    llm = LangChainLLMWrapper(ChatOpenAI(model="m", base_url=endpoint.url, api_key=KEY))
    team = team_of(create_agent_node(role="Solver", llm=llm))
    answers = [asyncio.run(team.aanswer("Hi")), asyncio.run(team.aanswer("Hi")), team.answer("Hi")]
    assert (len(endpoint.requests), sum(answer.paid.tokens for answer in answers)) == (3, endpoint.tokens)


@pytest.mark.parametrize(
    ("wrap", "cap"),
    [
        (lambda model: model.with_retry(), 1000),
        (lambda model: model.bind(max_tokens=20).with_retry(), 20),
        (lambda model: model.with_retry().bind(max_tokens=20), 20),
    ],
)
def test_a_model_with_retry_is_capped_and_makes_one_attempt(endpoint, wrap, cap):
    endpoint.respond = lambda body: error(500, "oops")
    llm = LangChainLLMWrapper(wrap(maker(endpoint.url)()))
    with pytest.raises(TryAgain):
        llm.gen(HELLO)
    assert [body["max_completion_tokens"] for body in endpoint.requests] == [cap] and llm.obeys_max_tokens
    assert json.loads(llm.identity)[1] == "RunnableRetry"  # where older stores have its replies


def test_wrapper_reads_the_responses_api_and_errors_inside_a_200(endpoint):
    def cut(*content):
        said = {"type": "message", "id": "m", "role": "assistant", "status": "incomplete", "content": content}
        usage = {"input_tokens": 90, "output_tokens": 50, "total_tokens": 140}
        usage |= {"input_tokens_details": {"cached_tokens": 64}, "output_tokens_details": {"reasoning_tokens": 48}}
        ending = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        response = {"id": "r", "object": "response", "created_at": 0, "model": "m", "service_tier": "flex"}
        return lambda body: response | ending | {"output": [said], "usage": usage}

    llm = LangChainLLMWrapper(maker(endpoint.url, use_responses_api=True))
    endpoint.respond = cut({"type": "output_text", "text": "So far", "annotations": []})
    reply = run_sync(llm.complete(HELLO))
    assert (reply.text, reply.cut, reply.usage) == ("So far", True, Usage(90, 50, 64, 0, 48, "flex"))
    endpoint.respond = cut()
    with pytest.raises(CallFailed, match="before any answer"):
        llm.gen(HELLO)
    endpoint.respond = lambda body: {"error": {"code": 402, "message": "Insufficient credits"}}
    with pytest.raises(EndpointError, match="used up"):
        LangChainLLMWrapper(maker(endpoint.url)).gen(HELLO)


def test_stored_replies_follow_the_models_settings(endpoint):
    same, again, other = (LangChainLLMWrapper(maker(endpoint.url, top_p=p)()).identity for p in (0.5, 0.5, 0.9))
    assert same == again != other


def test_on_ray_a_model_object_is_refused_and_factories_work(ray_cluster, endpoint):
    make = maker(endpoint.url)
    with pytest.raises(InputError, match=r'agent Solver_1 cannot be sent.*factory.*runtime="local"'):
        team_of(create_agent_node(role="Solver", llm=LangChainLLMWrapper(make())), runtime="ray").answer("Hi")
    with team_of(create_agent_node(role="Solver", llm=LangChainLLMWrapper(make)), runtime="ray") as graph:
        assert graph.answer("Hi").cost.tokens == endpoint.tokens > 0


def test_callback_counts_across_threads_and_streams(endpoint):
    model, callback = maker(endpoint.url)(), LangChainCallbackHandler()
    (model | StrOutputParser()).batch(["Hello"] * 12, {"callbacks": [callback]})
    assert (callback.calls, callback.total_tokens, callback.estimated) == (12, endpoint.tokens, False)
    assert sum(event.tokens for event in callback.events) == endpoint.tokens
    callback.reset()
    list(FakeListChatModel(responses=["no usage here"]).stream("Hello", {"callbacks": [callback]}))
    assert callback.calls == 1 and callback.estimated and callback.total_tokens > 0


def test_a_chain_is_a_member_that_hears_others_and_reports_all_its_calls(endpoint):
    model, config = maker(endpoint.url)(), BEAMConfig(domain="math")
    first = wrap_langchain_runnable(model | StrOutputParser() | model, config)
    second = wrap_langchain_runnable(ChatPromptTemplate.from_template("Q: {question}") | model, config, id="second")
    answer = team_of(first, second, topology="chain").answer("6 x {7}?")
    assert (answer.output, answer.cost.tokens, endpoint.calls) == ("The answer is 42", endpoint.tokens, 3)
    assert prompt_of(endpoint.requests[-1]).startswith("Q: 6 x {7}?\n\n")
    assert "The answer is 42" in prompt_of(endpoint.requests[-1])
    assert first.domain == "math" and first.resolved().identity != second.resolved().identity


def test_a_chain_with_no_model_gets_the_row_and_may_return_data():
    node = wrap_langchain_runnable(RunnableLambda(lambda row: {"twice": row["n"] * 2}), BEAMConfig())
    assert node.execute({"n": 21}) == '{"twice": 42}'


def test_a_chain_that_fails_halfway_is_billed_for_what_it_used(endpoint):
    node = wrap_langchain_runnable(maker(endpoint.url)() | (lambda message: 1 / 0))
    with pytest.raises(CallFailed, match="ZeroDivisionError") as caught:
        node.execute({"task": "Hello"})
    assert caught.value.billed.tokens == endpoint.tokens > 0


def test_a_team_is_a_chat_model(endpoint, tmp_path):
    AgentGraph(voters(endpoint)).save(tmp_path / "team.json")
    chat = BeamChatModel(tmp_path / "team.json", runtime="local")
    message = chat.invoke([("system", "Be brief."), ("user", "6 x 7?"), ("ai", "41"), ("user", "Again?")])
    assert (message.text, message.usage_metadata["total_tokens"]) == ("The answer is 42", endpoint.tokens)
    assert all(text in prompt_of(endpoint.requests[0]) for text in ("Be brief.", "6 x 7?", "41", "Again?"))
    assert "".join(chunk.text for chunk in chat.stream("6 x 7?")) == "The answer is 42"
    assert asyncio.run((chat | StrOutputParser()).ainvoke("6 x 7?")) == "The answer is 42"
    with pytest.raises(InputError, match="stop, tools"):
        chat.invoke("6 x 7?", stop=["."], tools=[])


def test_two_teams_do_not_share_a_cache(endpoint):
    cache = InMemoryCache()
    for count in 1, 3, 3:
        BeamChatModel(voters(endpoint, count), runtime="local", cache=cache).invoke("6 x 7?")
    assert endpoint.calls == 4


def test_a_team_of_langchain_models_is_counted_once(endpoint):
    llm, callback = (
        LangChainLLMWrapper(ChatOpenAI(model="m", base_url=endpoint.url, api_key=KEY)),
        LangChainCallbackHandler(),
    )
    chain = StrOutputParser() | BeamChatModel(team_of(create_agent_node(role="Solver", llm=llm)))
    chain.invoke("Hello", {"callbacks": [callback]})
    assert (callback.calls, callback.total_tokens) == (1, endpoint.tokens)


@pytest.mark.parametrize(("extra", "module"), [("langchain", "langchain_core"), ("langgraph", "langgraph")])
def test_a_missing_extra_gives_the_command(extra, module):
    code = f"import sys; sys.modules[{module!r}] = None; import beam_ray.integrations.{extra}"
    assert (
        f'pip install ".[{extra}]"'
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
