"""A `transformers` model on one device: from messages to tokens, and back."""

from __future__ import annotations

import math
import os
import sys
from typing import Any

import torch
import transformers
from jinja2 import TemplateError

from beam_ray.core.errors import BeamRayError, CallFailed
from beam_ray.core.messages import Messages, Reply
from beam_ray.models.local_batch import Batch, Row
from beam_ray.models.local_order import Checkpoint, Order


class Model:
    def __init__(self, checkpoint: Checkpoint, gpu: int = 0, threads: int | None = None) -> None:
        cuda = torch.cuda.is_available()
        self.device = torch.device("cuda", gpu % torch.cuda.device_count()) if cuda else torch.device("cpu")
        if threads:
            torch.set_num_threads(min(threads, os.cpu_count() or 1))
        self.tokenizer, network = _load(checkpoint, "auto" if cuda else torch.float32)  # most CPUs emulate 16 bits
        self.network = network.to(self.device)
        self._defaults = network.generation_config
        ends = self._defaults.eos_token_id
        self._ends = {*(ends if isinstance(ends, list) else [ends]), self.tokenizer.eos_token_id}
        self._window = getattr(network.config.get_text_config(), "max_position_embeddings", None) or sys.maxsize

    def row(self, order: Order) -> Row:
        """Settings that the order leaves open come from the model's generation_config.json, as in vLLM."""
        prompt = self._encode(order)
        if len(prompt) >= self._window:
            raise CallFailed(
                f"the prompt is too long for the model ({len(prompt):,} tokens, and its window is {self._window:,})"
            )
        options, defaults = order.options, self._defaults
        return Row(
            prompt,
            most=min(order.max_tokens, self._window - len(prompt)),
            temperature=next(value for value in (order.temperature, defaults.temperature, 1.0) if value is not None),
            top_p=options.top_p or defaults.top_p or 1.0,
            top_k=(defaults.top_k if options.top_k is None else options.top_k) or math.inf,
            stop=options.stop,
        )

    def start(self, rows: list[Row]) -> Batch:
        return Batch(self.network, rows)

    def reply(self, row: Row) -> Reply | None:
        """None while there is more to write."""
        ended, full = row.written[-1] in self._ends, len(row.written) >= row.most
        if not (ended or full or row.stop):
            return None
        text = self.tokenizer.decode(row.written[:-1] if ended else row.written, skip_special_tokens=True)
        if stops := [text.index(stop) for stop in row.stop if stop in text]:
            text, ended = text[: min(stops)], True
        return Reply(text, len(row.prompt), len(row.written), cut=not ended) if ended or full else None

    def _encode(self, order: Order) -> list[int]:
        if not self.tokenizer.chat_template:
            return self.tokenizer.encode(_joined(order.messages) + "\n", verbose=False)
        settings = order.options.chat_template_kwargs | {"add_generation_prompt": True, "tokenize": False}
        try:
            text = self.tokenizer.apply_chat_template(order.messages, **settings)
        except TemplateError:  # some templates refuse a system message
            text = self.tokenizer.apply_chat_template(
                [{"role": "user", "content": _joined(order.messages)}], **settings
            )
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)


def _joined(messages: Messages) -> str:
    return "\n\n".join(message["content"] for message in messages if message["content"])


def _load(checkpoint: Checkpoint, dtype: str | torch.dtype) -> tuple[Any, Any]:
    """Nothing that comes with a model is ever run: neither its Python files nor pickled weights."""
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")  # or the Hub is asked to convert pickles for us
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    source: dict[str, Any] = {"revision": checkpoint.revision or "main", "trust_remote_code": False}
    try:
        config = transformers.AutoConfig.from_pretrained(checkpoint.name, **source)
    except ValueError as error:
        if "trust_remote_code" in str(error):
            raise BeamRayError("it needs code of its own, which is never run. Serve it, and give base_url.") from None
        raise
    if str(getattr(config, "transformers_weights", "")).endswith(".bin"):  # this would overrule use_safetensors
        raise BeamRayError("its config.json asks for pickled weights, which are never loaded. Use .safetensors.")
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint.name, **source)
    return tokenizer, transformers.AutoModelForCausalLM.from_pretrained(
        checkpoint.name, config=config, dtype=dtype, use_safetensors=True, **source
    )
