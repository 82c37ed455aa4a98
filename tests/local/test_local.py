"""A local: model in this process."""

import asyncio
import gc
import importlib.util
import json
import math
import pickle
import shutil
import threading
import weakref
from contextlib import contextmanager

import pytest
import torch
import transformers

from beam_ray import AgentGraph, BEAMConfig, CallFailed, EndpointError, InputError, LLMRegistry, TryAgain
from beam_ray.models.local_batch import Row, choose
from beam_ray.models.local_server import server_for
from beam_ray.models.registry import make_llm


def local(folder, **settings):
    return LLMRegistry.get(f"local:{folder}", **{"temperature": 0, "max_tokens": 8} | settings)


def user(text):
    return [{"role": "user", "content": text}]


def ask(llm, text="hello"):
    return asyncio.run(llm.complete(user(text)))


def generated(folder, prompt, tokens):
    """What transformers itself writes for one prompt alone."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    network = transformers.AutoModelForCausalLM.from_pretrained(folder)
    read = torch.tensor([tokenizer.encode(prompt)])
    output = network.generate(read, attention_mask=torch.ones_like(read), max_new_tokens=tokens, do_sample=False)
    return tokenizer.decode(output[0, read.shape[1] :], skip_special_tokens=True)


@contextmanager
def watch(llm, hook):
    """Call `hook(rows)` before each pass through the network."""
    ask(llm)
    network = server_for(llm.checkpoint).model.network
    with network.register_forward_pre_hook(lambda _, __, given: hook(len(given["input_ids"])), with_kwargs=True):
        yield


@pytest.mark.parametrize(("kind", "settings"), [("llama", {}), ("gpt2", {}), ("mistral", {"sliding_window": 6})])
def test_requests_that_come_and_go_get_what_each_would_alone(make_model, kind, settings):
    folder = make_model(kind, **settings)
    orders = [("a", 60), ("thequickbrownfox" * 3, 3), ("jumps", 20), ("over" * 9, 1), ("lazy" * 20, 9), ("dog", 30)]

    async def in_two_waves():
        def send(wave):
            return [asyncio.create_task(local(folder, max_tokens=most).complete(user(text))) for text, most in wave]

        first = send(orders[:3])
        hot = asyncio.create_task(local(folder, temperature=2, max_tokens=40).complete(user("a")))
        await first[1]
        return await asyncio.gather(*first, *send(orders[3:]), hot)

    *replies, hot = asyncio.run(in_two_waves())
    for (text, most), reply in zip(orders, replies, strict=True):
        assert reply == (generated(folder, f"{text}|>", most), len(text) + 2, most, False, True)
    assert hot.completion_tokens == 40 and not replies[0].text.startswith(hot.text)


def test_concurrent_requests_share_passes_and_a_short_one_does_not_wait(tiny):
    sizes, ended = [], []

    async def one(number):
        await local(tiny, max_tokens=200 if number == 0 else 10 + number, temperature=number / 8).agen(user("hi"))
        ended.append(number)

    async def together():
        await asyncio.gather(*map(one, range(16)))

    with watch(local(tiny), sizes.append):
        asyncio.run(together())
    assert max(sizes) > 8 and len(sizes) < 300 and ended[-1] == 0 and sizes[-1] == 1


def test_each_row_is_sampled_by_its_own_settings():
    odds = torch.tensor([0.1, 0.5, 0.0, 0.4])
    cases = [
        ((0, 1, math.inf), [0, 1, 0, 0]),
        ((1, 1, math.inf), [0.1, 0.5, 0, 0.4]),
        ((0.5, 1, math.inf), [1 / 42, 25 / 42, 0, 16 / 42]),
        ((1, 0.8, math.inf), [0, 5 / 9, 0, 4 / 9]),
        ((1, 1, 1), [0, 1, 0, 0]),
    ]
    torch.manual_seed(0)
    for some in (cases, cases[:3]):
        rows = [Row([], 1, *settings, ()) for settings, _ in some] * 4000
        drawn = choose(odds.log().expand(len(rows), 4), rows).view(4000, -1)
        for column, (_, expected) in zip(drawn.T, some, strict=True):
            assert (column.bincount(minlength=4) / 4000).tolist() == pytest.approx(expected, abs=0.03)


def test_a_reply_ends_at_a_stop_text_or_the_models_own_end(tiny, make_model):
    whole = ask(local(tiny)).text
    place = next(place for place in range(2, 8) if whole[place] not in whole[:place])
    ending = make_model(eos_token_id=transformers.AutoTokenizer.from_pretrained(tiny).encode(whole[place])[0])
    for llm in (local(tiny, options={"stop": whole[place]}), local(ending)):
        assert ask(llm) == (whole[:place], 7, place + 1, False, False)


def test_a_prompt_over_the_window_fails_alone(tiny):
    async def both():
        return await asyncio.gather(*(local(tiny).complete(user("x" * n)) for n in (510, 507)), return_exceptions=True)

    refused, squeezed = asyncio.run(both())
    assert type(refused) is CallFailed and "too long" in str(refused) and refused.billed.tokens == 0
    assert squeezed.tokens == 512 and squeezed.cut


@pytest.mark.parametrize(
    ("template", "prompt"),
    [
        (None, "be??hi?"),
        ("{{ raise_exception('no') if messages[0].role == 'system' }}{{ messages[0].content }}", "be??hi"),
        ("{{ mood }}", "glad"),
    ],
)
def test_chat_templates(make_model, template, prompt):
    folder = make_model(template=template)
    llm = local(folder, options={"extra_body": {"chat_template_kwargs": {"mood": "glad"}}})
    assert llm.gen([{"role": "system", "content": "be"}, *user("hi")]) == generated(folder, prompt, 8)


def test_a_cancelled_request_leaves_the_batch(tiny):
    sizes, started, cancelled = [], threading.Event(), threading.Event()

    def hold(rows):
        sizes.append(rows)
        started.set()
        cancelled.wait(60)

    async def cancel_one():
        doomed = asyncio.create_task(local(tiny, max_tokens=400).complete(user("a")))
        await asyncio.to_thread(started.wait, 60)
        doomed.cancel()
        await asyncio.wait([doomed])
        cancelled.set()
        await llm.complete(user("b"))

    with watch(llm := local(tiny), hold):
        asyncio.run(cancel_one())
    assert sizes == [1] * 9


def test_a_lack_of_memory_makes_batches_smaller(make_model):
    def small_device(rows):
        if rows > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")

    async def eight():
        return await asyncio.gather(*(llm.complete(user("hi")) for _ in range(8)), return_exceptions=True)

    with watch(llm := local(make_model(), max_tokens=30), small_device):
        rounds = [asyncio.run(eight()) for _ in range(3)]
    assert {type(outcome) for outcome in rounds[0] if isinstance(outcome, Exception)} == {TryAgain}
    assert rounds[-1] == [ask(llm, "hi")] * 8


def test_agents_share_one_copy_which_goes_with_them(make_model):
    llm = {"model_name": f"local:{make_model()}", "max_tokens": 4}
    agents = [{"name": "a", "count": 2}, {"name": "b", "llm": {"temperature": 0.5}}]
    graph = AgentGraph(BEAMConfig(llm=llm, agents=agents), runtime="local")
    assert graph.run({"task": "hi"})[0][0]
    server = weakref.ref(server_for(make_llm(llm).checkpoint))
    assert server().model
    server()._thread.shutdown()  # so that it has let go of its last piece of work
    del graph
    gc.collect()
    assert server() is None


def test_it_is_saved_and_sent_without_its_weights(tiny):
    reply = ask(llm := local(tiny))
    assert llm.obeys_max_tokens
    assert ask(pickle.loads(pickle.dumps(llm))) == ask(make_llm(llm.saved())) == reply


def test_new_weights_in_a_folder_are_another_model(make_model):
    before = local(folder := make_model())
    old = ask(before)
    shutil.copy(make_model(initializer_range=1.0) / "model.safetensors", folder / "new")
    (folder / "new").replace(folder / "model.safetensors")
    assert local(folder).identity != before.identity and ask(local(folder)) != old


def test_pickles_and_a_models_own_code_are_never_run(tiny, tmp_path):
    def copy(name, **config):
        folder = shutil.copytree(tiny, tmp_path / name)
        (folder / "config.json").write_text(json.dumps(json.loads((tiny / "config.json").read_text()) | config))
        return folder

    (copy("pickled") / "model.safetensors").rename(tmp_path / "pickled/pytorch_model.bin")
    with pytest.raises(InputError, match="safetensors"):
        local(tmp_path / "pickled")
    with pytest.raises(EndpointError, match="pickled weights"):
        ask(local(copy("redirected", transformers_weights="adapter_model.bin")))
    folder = copy("coded", model_type="novel", auto_map={"AutoConfig": "novel.Config"})
    (folder / "novel.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(EndpointError, match="code of its own"):
        ask(local(folder))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("", {}, "neither a folder nor"),
        ("./missing", {}, "neither a folder nor"),
        ("owner/model", {"response_format": {}}, "options.response_format.*takes top_p"),
        ("owner/model", {"top_p": 2}, "options.top_p"),
    ],
)
def test_bad_settings(name, options, message):
    with pytest.raises(InputError, match=message):
        local(name, options=options)


def test_a_missing_extra_gives_the_command(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r'pip install "\.\[local\]"'):
        local("owner/model@v2").prepare()
