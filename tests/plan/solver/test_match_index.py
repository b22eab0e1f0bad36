import itertools
import random

from matrix.plan.solver.sweep import MatchIndex
from matrix.plan.spec.types import Match

KEYS = ("phase", "nodes", "global_batch")


def test_the_index_finds_what_trying_every_entry_finds():
    choose = random.Random(3)
    matches = [
        Match(
            {
                key: frozenset(choose.sample(range(4), choose.randint(1, 2)))
                for key in choose.sample(KEYS, choose.randint(0, 3))
            }
        )
        for _ in range(100)
    ]
    index = MatchIndex(matches)
    for values in itertools.product(range(5), repeat=3):
        job = dict(zip(KEYS, values, strict=True))
        assert list(index.covering(job)) == [
            position
            for position, match in enumerate(matches)
            if all(job[key] in allowed for key, allowed in match.values.items())
        ]
