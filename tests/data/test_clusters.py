import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from beam_ray.data.clusters import representatives

TOPICS = "password", "invoice", "address", "plan", "card", "account", "order", "language"
NAMES = [first + last for first in ("An", "Bo", "Cy", "Di", "Ed") for last in ("la", "na", "ra", "sa", "ta")]
REPEATED = {
    "a number": lambda rng, n, topic: f"Ticket #{n}: how do I change my {topic}?",
    "an id and a date": lambda rng, n, topic: (
        f"[{rng.getrandbits(32):x}-a{n}, 2025-{n % 12 + 1}-{n % 28}] How do I change my {topic}?"
    ),
    "a name too": lambda rng, n, topic: (
        f"Ticket {n} from {rng.choice(NAMES)}: how can I change the {topic} on my profile?"
    ),
    "Chinese": lambda rng, n, topic: f"工单{n}请问怎么修改我的{topic}",
}


@pytest.mark.parametrize("copies", [25, 250])
@pytest.mark.parametrize("form", REPEATED)
def test_rows_that_differ_in_what_does_not_matter_count_once(form, copies):
    rng, topics = random.Random(0), TOPICS * copies
    texts = [REPEATED[form](rng, n, topic) for n, topic in enumerate(topics)]
    assert len(representatives(texts, topics)) <= 16


def test_a_slip_in_a_label_or_a_models_noise_does_not_hide_the_repeats():
    rng, topics = random.Random(0), TOPICS * 25
    texts = [REPEATED["a number"](rng, n, topic) for n, topic in enumerate(topics)]
    assert len(representatives(texts, [*topics[:-1], "oops"])) == 9
    first, second = ([topic if rng.random() < 0.8 else rng.choice(TOPICS) for topic in topics] for _ in range(2))
    assert len(representatives(texts, first, second)) == 8


def test_repeats_are_found_among_distinct_rows():
    repeats = [(f"Ticket {n}: how do I change my {topic}?", topic) for n, topic in enumerate(TOPICS * 10)]
    distinct = [(f"Look up order {n}. What is its total?", str(7 * n)) for n in range(120)]
    assert len(representatives(*zip(*repeats, *distinct, strict=True))) == 128


@given(st.integers(0, 10**6))
def test_similar_but_distinct_tasks_count_in_full(seed):
    rng = random.Random(seed)
    pairs = rng.sample([(a, b) for a in range(60) for b in range(60)], 200)
    tasks = [
        [(f"Work it out with care, please. What is {a} + {b}?", str(a + b)) for a, b in pairs],
        [(f"Order {n}. Look in the ledger. What is the total?", str(rng.randrange(100))) for n in range(200)],
        [(f"Is payment {n} of {a} dollars a fraud?", "no" if n % 20 else "yes") for n, (a, _) in enumerate(pairs)],
    ]
    tasks += [sorted(rows, key=lambda row: row[1]) for rows in tasks]  # as many a file of examples is
    assert [len(representatives(*zip(*rows, strict=True))) for rows in tasks] == [200] * 6
