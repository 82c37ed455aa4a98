"""Models: one attempt at one reply. Retries, limits and budgets belong to the gate."""
