import json

import pytest

from beam_ray import AgentGraph, AgentNode, BaseLLM, BEAMConfig, FakeLLM, InputError, LLMRegistry
from beam_ray.programs.team.storage import load_team, team_to_json

CLEAN = """\
llm: {model_name: small, base_url: "http://127.0.0.1:1/v1", temperature: 0.5, options: {top_p: 0.9}}
agents:
  - name: solver
    count: 2
  - name: critic
    llm: {model_name: large, options: {seed: 1}}
num_rounds: 2
topology: chain
"""
BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{b}: &{b} [{', '.join([f'*{a}'] * 9)}]\n" for a, b in zip("abcdefghi", "bcdefghij", strict=True)
)


@pytest.fixture
def load(tmp_path):
    def load(text, name="team.yaml"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_team(tmp_path / name)

    return load


def test_an_agents_settings_are_merged_over_the_defaults(load):
    team = load(CLEAN)
    critic = team.members[2].settings
    assert [node.id for node in team.members] == ["solver_1", "solver_2", "critic"]
    assert (critic.model_name, critic.temperature, critic.options) == ("large", 0.5, {"top_p": 0.9, "seed": 1})
    assert team.decider.settings.model_name == "small"


@pytest.mark.parametrize(
    "variant",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        f"# My team\n---\n\n{CLEAN}\n\n",
        CLEAN.replace("chain", "Chain"),
        CLEAN.replace("num_rounds: 2", 'max_rounds: "2"'),
        CLEAN.replace("/v1", "/v1/chat/completions/"),
        CLEAN + "edges:\noptimization:\n",
    ],
)
def test_a_file_as_people_type_it_gives_the_same_team(load, variant):
    assert team_to_json(load(variant)) == team_to_json(load(CLEAN))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("topology", "topolgy"), "topolgy: unknown key. Did you mean topology"),
        (CLEAN.replace("model_name: large", "model: large"), r"agents\[1\].llm.model: .*Did you mean model_name"),
        (CLEAN.replace("chain", "ring"), "topology: .*'full_connected'"),
        (CLEAN.replace("num_rounds: 2", "num_rounds: 5000"), "num_rounds: .*20"),
        (CLEAN.replace("count: 2", "count: 200"), "agents: there are 201"),
        (CLEAN.replace("critic", "solver_1"), "used twice"),
        (CLEAN.replace("    count", "\tcount"), "line 4.*tabs"),
        (CLEAN + "num_rounds: 3\n", "line 9: num_rounds is given twice"),
        (CLEAN + "decision_prompt_template: {task}\n", "decision_prompt_template: .*quotes"),
        (CLEAN + "scorer: nmber\n", "scorer: .*number"),
        (CLEAN + "scorer: f1\ndecision_method: majority\n", "majority needs a scorer that extracts"),
        (CLEAN + "scorer: no_such_module:f\n", "cannot import"),
        (CLEAN + "edges: [{from: solver, to: critc}]\n", r"edges\[0\].to: no agent is named 'critc'"),
        (CLEAN.replace("top_p: 0.9", "n: 5"), "n cannot be an option"),
        (CLEAN + "domain: !!python/object/apply:os.getcwd []\n", "line 9"),
        ("agents: [{name: a}]", "agent a: no model is named"),
        ("", "expected settings"),
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
        (BOMB, "aliases"),
        ("a: &a [*a]", "aliases"),
        ("[" * 100_000, "nesting"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_bad_input_names_the_file_the_field_and_the_cure(load, text, message):
    with pytest.raises(InputError, match=rf"team\.yaml.*{message}"):
        load(text)


@pytest.mark.parametrize(
    "setting",
    ["api_key: sk-SECRET", "api_key_env: sk-SECRET", 'base_url: "https://me:SECRET@x/v1"', "api_key: sk-SECRET: ["],
)
def test_a_key_in_the_file_is_refused_without_being_quoted(load, setting):
    with pytest.raises(InputError) as refusal:
        load(f"llm:\n  model_name: m\n  {setting}\nagents: [{{name: a}}]")
    assert "SECRET" not in str(refusal.value)


def test_a_key_given_in_python_is_neither_saved_nor_shown(tmp_path):
    llm = LLMRegistry.get("gpt-4o", api_key="sk-SECRET")
    llm.prepare()
    graph = AgentGraph(BEAMConfig(llm=llm, agents=[{"name": "a"}]))
    graph.save(tmp_path / "team.json")
    assert "SECRET" not in (tmp_path / "team.json").read_text() + repr((graph.team, vars(llm), llm.identity))


def shout(state):
    return state["task"].upper()


class Echo(BaseLLM):
    def __init__(self, temperature=None):
        self.temperature = temperature

    def gen(self, messages):
        return f"{messages[-1]['content'].splitlines()[-1]} at {self.temperature}"

    async def agen(self, messages):
        return self.gen(messages)


def test_python_parts_are_saved_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(LLMRegistry, "_classes", {})
    LLMRegistry.register("echo")(Echo)
    agents = [{"name": "a", "execute_fn": shout}, {"name": "b", "llm": {"model_name": "echo", "temperature": 0.3}}]
    AgentGraph(BEAMConfig(agents=agents, decision_method="direct")).save(tmp_path / "team.json")
    LLMRegistry._classes.clear()

    assert json.loads((tmp_path / "team.json").read_text())["team"]["agents"][0]["execute_fn"] == f"{__name__}:shout"
    assert AgentGraph.load(tmp_path / "team.json", "local").answer("hi").output == "HI at 0.3"


@pytest.mark.parametrize("part", [{"execute_fn": lambda state: ""}, {"llm": FakeLLM([])}])
def test_what_has_no_name_cannot_be_saved(tmp_path, part):
    graph = AgentGraph()
    graph.add_node(AgentNode(id="nameless", **part))
    with pytest.raises(InputError, match=r"agent nameless.*top level"):
        graph.save(tmp_path / "team.json")
