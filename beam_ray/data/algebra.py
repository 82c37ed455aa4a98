"""Exact arithmetic on sums of terms like 3/2 x^2 sqrt(5), with every size bounded.

A computer algebra system can run for ever on a hostile reply, and off the main thread nothing can interrupt it.
This covers what short answers are made of, and raises ArithmeticError for the rest.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from fractions import Fraction

from beam_ray.data.numerals import written

Powers = tuple[tuple[str, int], ...]
Basis = tuple[Powers, int]  # the symbols, and a square-free radicand; a negative one brings in i
Sum = dict[Basis, Fraction]

_UNIT: Basis = ((), 1)
_MOST_TERMS, _MOST_BITS, _HIGHEST_POWER, _LARGEST_RADICAND = 16, 2048, 4096, 10**8


def number(value: Fraction | int) -> Sum:
    return _collect([(_UNIT, Fraction(value))])


def symbol(name: str) -> Sum:
    return {((), -1) if name == "i" else (((name, 1),), 1): Fraction(1)}


def rational(a: Sum) -> Fraction:
    if a.keys() - {_UNIT}:
        raise ArithmeticError("not rational")
    return a.get(_UNIT, Fraction(0))


def add(a: Sum, b: Sum) -> Sum:
    return _collect([*a.items(), *b.items()])


def negate(a: Sum) -> Sum:
    return {basis: -factor for basis, factor in a.items()}


def multiply(a: Sum, b: Sum) -> Sum:
    terms = []
    for (left, m), x in a.items():
        for (right, n), y in b.items():
            powers = Counter(dict(left))
            powers.update(dict(right))
            common = math.gcd(m, n)
            basis = tuple(sorted(item for item in powers.items() if item[1])), m * n // common**2
            terms.append((basis, x * y * (-common if m < 0 and n < 0 else common)))
    return _collect(terms)


def divide(a: Sum, b: Sum) -> Sum:
    if len(b) == 2 and not any(powers for powers, _ in b):  # the conjugate clears the roots
        (first, x), (second, y) = b.items()
        conjugate = {first: x, second: -y}
        a, b = multiply(a, conjugate), multiply(b, conjugate)
    if len(b) != 1:
        raise ArithmeticError("no simple inverse")
    (((powers, radicand), factor),) = b.items()
    return multiply(a, {(tuple((name, -n) for name, n in powers), radicand): 1 / (factor * radicand)})


def power(a: Sum, b: Sum) -> Sum:
    exponent = rational(b)
    if abs(exponent) > _HIGHEST_POWER or exponent.denominator > 2:
        raise ArithmeticError("no simple power")
    base = root(a) if exponent.denominator == 2 else a
    result = number(1)
    for bit in f"{abs(exponent.numerator):b}":
        result = multiply(result, result)
        if bit == "1":
            result = multiply(result, base)
    return divide(number(1), result) if exponent < 0 else result


def root(a: Sum) -> Sum:
    value = rational(a)
    radicand, outside = value.numerator * value.denominator, 1
    if abs(radicand) > _LARGEST_RADICAND:
        raise ArithmeticError("too large to factor")
    if radicand:
        outside = next(n for n in range(math.isqrt(abs(radicand)), 0, -1) if radicand % (n * n) == 0)
    return _collect([(((), radicand // outside**2), Fraction(outside if radicand else 0, value.denominator))])


def show(a: Sum) -> str:
    """Text that equal sums share, like `x^2 + 3*sqrt(2)/4`."""
    if not a.keys() - {_UNIT}:
        return written(rational(a))
    order = sorted(a, key=lambda basis: (-sum(n for _, n in basis[0]), basis[0], basis[1] < 0, abs(basis[1])))
    return " + ".join(_term(basis, a[basis]) for basis in order).replace("+ -", "- ")


def _term(basis: Basis, factor: Fraction) -> str:
    powers, radicand = basis
    parts = [f"sqrt({abs(radicand)})"] * (abs(radicand) != 1) + ["i"] * (radicand < 0)
    parts += [name if n == 1 else f"{name}^{n}" for name, n in powers]
    if abs(factor.numerator) != 1 or not parts:
        parts.insert(0, str(abs(factor.numerator)))
    return "-" * (factor < 0) + "*".join(parts) + f"/{factor.denominator}" * (factor.denominator != 1)


def _collect(terms: Iterable[tuple[Basis, Fraction]]) -> Sum:
    total: Sum = defaultdict(Fraction)
    for basis, factor in terms:
        total[basis] += factor
    for (powers, radicand), factor in total.items():
        bits = max(n.bit_length() for n in (factor.numerator, factor.denominator, radicand))
        if len(total) > _MOST_TERMS or bits > _MOST_BITS or any(abs(n) > _HIGHEST_POWER for _, n in powers):
            raise ArithmeticError("too large")
    return {basis: factor for basis, factor in total.items() if factor}
