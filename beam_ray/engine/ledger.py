"""The budget: reserve the most that a call can cost, then settle for what it did."""

from __future__ import annotations

import asyncio
from collections import deque
from typing import NamedTuple

from beam_ray.core.errors import BudgetExhausted
from beam_ray.core.usage import Cost
from beam_ray.engine.store import Store


class Budget(NamedTuple):
    tokens: int | None = None
    usd: float | None = None

    def __bool__(self) -> bool:
        return self.tokens is not None or self.usd is not None

    def __str__(self) -> str:
        limits = (f"{self.tokens:,} tokens" if self.tokens else "", f"${self.usd:g}" if self.usd else "")
        return " and ".join(filter(None, limits))

    def share(self, bill: Cost) -> float:
        """How much of the budget this bill takes, by the limit that it comes closest to."""
        return max(bill.tokens / self.tokens if self.tokens else 0.0, bill.usd / self.usd if self.usd else 0.0)


class Ledger:
    """Reservations are written to the store before their calls start, so a killed run is charged for them."""

    def __init__(self, budget: Budget, store: Store | None = None) -> None:
        self.budget, self._store = budget, store
        self.spent = Cost(*store.bill) if store else Cost()
        self._held = Cost()
        self._open = 0
        self._queue: deque[asyncio.Event] = deque()

    @property
    def share_left(self) -> float:
        return 1 - self.budget.share(self.spent)

    async def reserve(self, most: Cost) -> None:
        if self._queue or not self._fits(most):
            await self._wait_for_room(most)
        self._open += 1
        self._held = self._held.plus(most)
        self._record()

    def settle(self, reserved: Cost, charge: Cost) -> None:
        self._open -= 1
        held = self._held
        self._held = Cost(held.tokens - reserved.tokens, held.usd - reserved.usd) if self._open else Cost()
        self.spent = self.spent.plus(charge)
        self._record()
        if self._queue:
            self._queue[0].set()

    def _fits(self, most: Cost) -> bool:
        return not self.budget or self.budget.share(self.spent.plus(self._held).plus(most)) <= 1

    async def _wait_for_room(self, most: Cost) -> None:
        """Calls in flight mostly cost less than they reserved, so only an idle ledger can say no."""
        self._queue.append(turn := asyncio.Event())
        try:
            while self._queue[0] is not turn or not self._fits(most):
                if self._queue[0] is turn and not self._open:
                    raise BudgetExhausted(f"the budget of {self.budget} does not cover another call")
                turn.clear()
                await turn.wait()
        finally:
            self._queue.remove(turn)
            if self._queue:
                self._queue[0].set()

    def _record(self) -> None:
        if self._store:
            self._store.bill = self.spent.plus(self._held)
