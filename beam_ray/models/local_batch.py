"""Replies that are written together.

`generate` takes one temperature and one length for a whole batch, and lets nobody in or out until all are done.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import pad
from transformers.cache_utils import DynamicLayer

# Not cuDNN's, which plans afresh for each new length, and so at every step.
ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass(eq=False)
class Row:
    prompt: list[int]
    most: int
    temperature: float
    top_p: float
    top_k: float
    stop: tuple[str, ...]
    written: list[int] = field(default_factory=list)


class Batch:
    """Rows that share a cache of keys and values, padded on the left. Each has at least one token written."""

    def __init__(self, network: Any, rows: list[Row]) -> None:
        self._network, self.rows = network, rows
        self._cache: Any = None
        # transformers renamed it in the course of version 5.
        self._cache_name = "cache" if "cache" in inspect.signature(network.forward).parameters else "past_key_values"
        width = max(len(row.prompt) for row in rows)
        self._mask = self._tensor([[0] * (width - len(row.prompt)) + [1] * len(row.prompt) for row in rows])
        self._write_after([[0] * (width - len(row.prompt)) + row.prompt for row in rows])

    def step(self) -> None:
        self._mask = pad(self._mask, (0, 1), value=1)
        self._write_after([row.written[-1:] for row in self.rows])

    def absorb(self, other: Batch) -> bool:
        """Take the other's rows, if this model's cache allows it."""
        if not self._is_plain:
            return False
        width = max(self._mask.shape[1], other._mask.shape[1])
        self._resize(width)
        other._resize(width)
        for ours, theirs in zip(self._cache.layers, other._cache.layers, strict=True):
            ours.keys, ours.values = torch.cat([ours.keys, theirs.keys]), torch.cat([ours.values, theirs.values])
        self.rows, self._mask = self.rows + other.rows, torch.cat([self._mask, other._mask])
        return True

    def keep(self, wanted: Container[Row]) -> None:
        places = [place for place, row in enumerate(self.rows) if row in wanted]
        everyone, self.rows = len(places) == len(self.rows), [self.rows[place] for place in places]
        if everyone or not places:
            return
        self._cache.reorder_cache(index := self._tensor(places))
        self._mask = self._mask[index]
        if self._is_plain:  # or a batch that never empties would grow for ever
            self._resize(int(self._mask.sum(dim=1).max()))

    @property
    def _is_plain(self) -> bool:
        """Sliding windows and recurrent layers keep more state than padding can line up."""
        return all(type(layer) is DynamicLayer for layer in self._cache.layers)

    def _resize(self, width: int) -> None:
        """Add or remove padding."""
        if more := width - self._mask.shape[1]:
            self._mask = pad(self._mask, (more, 0))
            for layer in self._cache.layers:
                layer.keys, layer.values = pad(layer.keys, (0, 0, more, 0)), pad(layer.values, (0, 0, more, 0))

    def _write_after(self, tokens: list[list[int]]) -> None:
        with torch.inference_mode(), sdpa_kernel(ATTENTION):
            output = self._network(
                input_ids=self._tensor(tokens),
                attention_mask=self._mask,
                position_ids=(self._mask.cumsum(dim=1) - 1).clamp(min=0)[:, -len(tokens[0]) :],
                use_cache=True,
                logits_to_keep=1,
                **{self._cache_name: self._cache},
            )
            self._cache = getattr(output, self._cache_name)
            chosen = choose(output.logits[:, -1].float(), self.rows)
        for row, token in zip(self.rows, chosen.tolist(), strict=True):
            row.written.append(token)

    def _tensor(self, numbers: list[Any]) -> torch.Tensor:
        return torch.tensor(numbers, device=self._network.device)


def choose(logits: torch.Tensor, rows: list[Row]) -> torch.Tensor:
    """Each row's next token, by its own settings."""
    likeliest = logits.argmax(dim=1)
    if not any(row.temperature for row in rows):
        return likeliest
    temperature, top_p, top_k = logits.new_tensor([[row.temperature, row.top_p, row.top_k] for row in rows]).split(1, 1)
    odds, tokens = (logits / temperature.clamp(min=1e-5)).softmax(dim=1), None
    if any(row.top_p < 1 or row.top_k < math.inf for row in rows):
        odds, tokens = odds.sort(dim=1, descending=True)
        odds = odds * (torch.arange(odds.shape[1], device=odds.device) < top_k)
        odds = odds * (odds.cumsum(dim=1) - odds < top_p * odds.sum(dim=1, keepdim=True))
    # One random number for a row. torch.multinomial draws one for every token of the vocabulary.
    totals = odds.cumsum(dim=1)
    drawn = torch.searchsorted(totals, (1 - torch.rand_like(temperature)) * totals[:, -1:])
    drawn = drawn.clamp(max=odds.shape[1] - 1)
    return torch.where(temperature[:, 0] > 0, (drawn if tokens is None else tokens.gather(1, drawn))[:, 0], likeliest)
