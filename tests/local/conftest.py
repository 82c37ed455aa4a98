"""A tiny model with random weights, whose tokens are letters."""

import json
import string

import pytest

TEMPLATE = "{% for m in messages %}{{ m.content }}|{% endfor %}{% if add_generation_prompt %}>{% endif %}"


@pytest.fixture(scope="session")
def make_model(tmp_path_factory):
    import torch
    import transformers
    from tokenizers import Tokenizer, decoders, models

    def make(kind="llama", template=TEMPLATE, generation=None, **settings):
        folder = tmp_path_factory.mktemp(kind)
        vocabulary = {token: number for number, token in enumerate(["?", *string.ascii_letters, "|", ">", "</s>"])}
        letters = Tokenizer(models.BPE(vocabulary, [], unk_token="?"))
        letters.decoder = decoders.Fuse()
        transformers.TokenizersBackend(tokenizer_object=letters, chat_template=template).save_pretrained(folder)
        sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "max_position_embeddings": 512}
        sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "vocab_size": len(vocabulary) - 1}
        # Large weights make a reply depend on its prompt. With no token for the end, a reply runs to max_tokens.
        settings = {
            "initializer_range": 0.3,
            "bos_token_id": None,
            "eos_token_id": None,
            "pad_token_id": None,
        } | settings
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, **sizes | settings)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        if generation:
            (folder / "generation_config.json").write_text(json.dumps(generation))
        return folder

    return make


@pytest.fixture(scope="session")
def make_reciter(make_model):
    """A model that answers any prompt with these tokens, no two alike. All but single letters are special tokens."""
    import torch
    import transformers

    def make(script, opening=">"):
        folder = make_model(template=TEMPLATE.replace(">", opening), vocab_size=64, hidden_size=64, num_hidden_layers=1)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        tokenizer.add_tokens([token for token in (opening, *script) if len(token) > 1], special_tokens=True)
        tokenizer.eos_token = "</s>"
        tokenizer.save_pretrained(folder)
        chain = tokenizer.convert_tokens_to_ids([opening, *script, "</s>"])
        network = transformers.AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)
        for weight in (*network.model.layers.parameters(), network.lm_head.weight):
            weight.zero_()
        network.model.embed_tokens.weight.copy_(torch.eye(64))
        network.lm_head.weight[chain[1:], chain[:-1]] = 1
        network.save_pretrained(folder)
        return folder

    return make


@pytest.fixture(scope="session")
def tiny(make_model):
    return make_model()
