"""Replay the policy of `jobmatrix tune` on measured sweeps of layouts.

Run: python -m benchmarks.tuning

A trial returns a layout's published step time, with 3% of noise. A layout that was published
several times returns one of its times at random. The figures say how much slower than the fastest
layout the winner is, by their true times.
"""

import random
from collections.abc import Iterator, Sequence
from statistics import mean

from benchmarks.speed_runs import grouped
from benchmarks.speed_sweeps import Group, chosen_by_auto, layout_sweeps, slowdowns
from benchmarks.tables import markdown
from matrix.plan.solver.ranking import cost
from matrix.plan.tuning.policy import first_trials, next_trial, winner
from matrix.plan.tuning.trial import Trial

NOISE = 0.03
TRIAL_COUNTS = (1, 3, 5, 8)
REPLAYS = 20  # of each job, with other noise
UNSEEN_SWEEP = "Lucie"  # the policy was designed on the other sweeps, and not changed for this one


def replay(group: Group, noise: random.Random) -> Iterator[float]:
    """Yield the winner's extra step time after each trial of one job."""
    published, slowdown = grouped(group, lambda run: run.setup), slowdowns(group)
    candidates = list(dict.fromkeys([chosen_by_auto(group), *sorted(published, key=cost)]))
    waiting, trials = first_trials(candidates), []
    for _ in range(max(TRIAL_COUNTS)):
        if setup := waiting.pop(0) if waiting else next_trial(candidates, trials):
            seconds = noise.choice(published[setup]).seconds * noise.lognormvariate(0, NOISE)
            trials.append(Trial(setup, seconds))
        yield slowdown[winner(trials).setup]


def mean_losses(groups: Sequence[Group], replays: int = REPLAYS) -> dict[int, float]:
    """Find the winner's mean extra step time, by the number of trials."""
    noise = random.Random(0)
    losses = [list(replay(group, noise)) for group in groups for _ in range(replays)]
    return {count: mean(each[count - 1] for each in losses) for count in TRIAL_COUNTS}


def table() -> str:
    sweeps = layout_sweeps()
    unseen = sweeps.pop(UNSEEN_SWEEP)
    sweeps["all of these"] = [group for groups in sweeps.values() for group in groups]
    sweeps[f"{UNSEEN_SWEEP}, which did not shape the method"] = unseen
    header = "Sweep", "Jobs", "Layouts", *(f"After {count}" for count in TRIAL_COUNTS)
    rows = (
        (name, len(groups), sum(map(_layouts, groups)), *mean_losses(groups).values())
        for name, groups in sweeps.items()
    )
    return markdown([header, *rows])


def _layouts(group: Group) -> int:
    return len({run.setup for run in group})


if __name__ == "__main__":
    print(table())
