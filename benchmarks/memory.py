"""Score the memory estimate on published runs: `python -m benchmarks.memory [--rows]`.

data/memory.csv was transcribed by a model; the measurements belong to each source's authors.
Its columns are flags of `jobmatrix fit`, and `inferred` names the cells that were deduced, not
read. `held_out` marks sources that played no part in choosing a formula or a constant, `modern`
the runs with fp8, cp, experts or newer code, and `rank` a peak that is the last pipeline rank's.
A modern run that also has a published speed is in data/modern-runs.csv instead.
"""

import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median, quantiles
from unittest.mock import patch

from benchmarks.a100_sweep import trials
from benchmarks.held_out import is_held_out
from benchmarks.speed_runs import (
    Run,
    modern_runs,
    modern_setup,
    playbook_runs,
    published_runs,
    read_rows,
)
from matrix.catalog.trainers import find_runtime
from matrix.cli.fit import fit, fit_flags
from matrix.core.estimates import Memory
from matrix.core.setup import Setup
from matrix.plan.estimate.activations import Activations
from matrix.plan.estimate.memory import estimate_memory, kind_of, memory_at_peak, rank_moments
from matrix.plan.estimate.states import shards_optimizer

SWITCHES = ("tied", "dropout", "sequence_parallel")
METERS = {"nvidia-smi": "total_gib", "reserved": "reserved_gib", "allocated": "allocated_gib"}
# Constants that rest on few runs, each with the value that turns it off.
AUDITED = {"scratch_copies": 0, "autocasts_when_sharded": False, "idle_gib": 0}
# These sources' code is fused or compiled, and they train without dropout.
OWN_KERNELS = ("llmc", "mpt", "olmo", "tinyllama")

Outcome = tuple[Setup, bool]  # a run, and whether it ran out of memory


@dataclass(frozen=True)
class Score:
    row: dict[str, str]
    setup: Setup

    @cached_property
    def memory(self) -> Memory:
        if self.row["rank"] != "last":
            return estimate_memory(self.setup)
        moments = rank_moments(Activations(self.setup), self.setup.training.pp - 1)
        return memory_at_peak(self.setup, list(moments))

    @property
    def error(self) -> float | None:
        """Relative, on the meter that the source read."""
        if self.row["observation"] != "peak":
            return None
        return getattr(self.memory, METERS[self.row["meter"]]) / float(self.row["peak_gib"]) - 1

    @property
    def failed(self) -> bool:
        return self.row["observation"] == "oom"


def score_rows() -> list[Score]:
    defaults = {name: p.default for name, p in inspect.signature(fit).parameters.items()}
    scores = []
    for row in read_rows("memory.csv"):
        flags = {name: row.get(name) or default for name, default in defaults.items()}
        flags |= {name: {"yes": True, "no": False}.get(row[name]) for name in SWITCHES}
        scores.append(Score(row, fit_flags(flags).setup))
    for row in read_rows("modern-runs.csv"):
        if row["peak_gib"]:
            held_out = "yes" if is_held_out(row["source"]) else "no"
            cells = {"modern": "yes", "held_out": held_out, "observation": "peak", "rank": ""}
            scores.append(Score(row | cells, modern_setup(row)))
    return scores


def peaks(scores: list[Score], **cells: str) -> list[Score]:
    return [s for s in scores if s.error is not None and cells.items() <= s.row.items()]


def median_error(scores: list[Score]) -> float:
    return median(abs(score.error) for score in peaks(scores))


def outcomes(scores: list[Score]) -> dict[str, list[Outcome]]:
    def ran(runs: Iterable[Run]) -> list[Outcome]:
        return [(run.setup, False) for run in runs]

    def reports(held_out: str) -> list[Outcome]:
        return [(s.setup, s.failed) for s in scores if s.row["held_out"] == held_out]

    def sweep(trainer: str) -> list[Outcome]:
        return [(trial.setup, trial.step_s is None) for trial in trials(trainer)]

    layouts = [
        run
        for run in published_runs()
        if run.setup.training.used_axes or shards_optimizer(run.setup)
    ]
    return {
        "Reports, held out": reports("yes"),
        "A100 sweep, held out, as `generic`": sweep("generic"),
        "the same, as `megatron`": sweep("megatron"),
        "H100 sweep, held out": ran(playbook_runs()),
        "Modern timed runs, held out": ran(run for run in modern_runs() if not run.for_fitting),
        "Reports, in view": reports("no"),
        "Modern timed runs, in view": ran(run for run in modern_runs() if run.for_fitting),
        "Dense timed layouts": ran(layouts),
        "the same, with their own kernels": [(_with_own_kernels(run), False) for run in layouts],
    }


def _with_own_kernels(run: Run) -> Setup:
    if run.source not in OWN_KERNELS:
        return run.setup
    trainer = replace(run.setup.trainer, runtime="compiled")
    return replace(run.setup, trainer=trainer, model=replace(run.setup.model, dropout=False))


def wrong_verdicts(runs: list[Outcome], failed: bool) -> tuple[int, int]:
    """Of the runs that failed, those called `fits`; or of the others, those called `oom`."""
    verdicts = [estimate_memory(setup).verdict for setup, outcome in runs if outcome == failed]
    return verdicts.count("fits" if failed else "oom"), len(verdicts)


def kind_rows(scores: list[Score]) -> Iterator[tuple[object, ...]]:
    """What the margins and the ranges rest on: every peak but the modern held-out ones."""
    yield "Kind", "Margin", "Range", "Peaks", "Lower quartile", "Within the range"
    seen = peaks(scores, modern="no") + peaks(scores, modern="yes", held_out="no")
    for kind in sorted({kind_of(score.setup) for score in seen}, key=lambda kind: kind.error):
        errors = [score.error for score in seen if kind_of(score.setup) == kind]
        within = sum(abs(error) <= kind.error for error in errors)
        stated = f"{kind.margin:.0%}", f"{kind.error:.0%}"
        yield kind.name, *stated, len(errors), f"{quantiles(errors)[0]:+.0%}", within


def error_rows(groups: dict[str, list[Score]]) -> Iterator[tuple[object, ...]]:
    yield "Peaks", "Runs", "Median error", "Bias", "Worst"
    for title, scores in groups.items():
        errors = [score.error for score in scores]
        figures = f"{median(errors):+.0%}", f"{max(errors, key=abs):+.0%}"
        yield title, len(errors), f"{median_error(scores):.1%}", *figures


def by_age(scores: list[Score]) -> dict[str, list[Score]]:
    unseen = peaks(scores, modern="yes", held_out="yes")
    return {
        "Modern, held out": unseen,
        "of those, experts": [score for score in unseen if score.setup.model.experts],
        "Modern, in view": peaks(scores, modern="yes", held_out="no"),
        "Dense, held out": peaks(scores, modern="no", held_out="yes"),
        "Dense, in view": peaks(scores, modern="no", held_out="no"),
    }


def by_source(scores: list[Score]) -> dict[str, list[Score]]:
    groups: dict[str, list[Score]] = {}
    for score in peaks(scores):
        source = re.split("[ @]", score.row["source"])[0]
        use = "held out" if score.row["held_out"] == "yes" else "in view"
        groups.setdefault(f"{source}, {use}", []).append(score)
    return dict(sorted(groups.items()))


def verdict_rows(scores: list[Score]) -> Iterator[tuple[object, ...]]:
    yield "Runs", "Failed, called `fits`", "Ran, called `oom`"
    for title, runs in outcomes(scores).items():
        counts = (wrong_verdicts(runs, failed) for failed in (True, False))
        yield title, *(f"{wrong} of {total}" if total else "" for wrong, total in counts)


def audit_rows(scores: list[Score]) -> Iterator[tuple[object, ...]]:
    """The runs that each audited constant moves, scored with it and without."""
    yield "Constant", "Runs", "Median error", "Failed, called `fits`", "Ran, called `oom`"
    for name, off in AUDITED.items():
        pairs = zip(scores, _scored_with(scores, **{name: off}), strict=True)
        sides = list(
            zip(*(pair for pair in pairs if pair[0].memory != pair[1].memory), strict=True)
        )
        errors = [f"{median_error(side):.0%}" for side in sides if peaks(side)]
        missed, alarms = (
            [str(sum((s.failed, s.memory.verdict) == wrong for s in side)) for side in sides]
            for wrong in ((True, "fits"), (False, "oom"))
        )
        yield f"`{name}`", len(sides[0]), *map(" / ".join, (errors, missed, alarms))


def _scored_with(scores: list[Score], **constants: object) -> list[Score]:
    def changed(*arguments: str):
        return replace(find_runtime(*arguments), **constants)

    # A new trainer object keeps these out of the estimate's cache.
    copies = [Score(s.row, replace(s.setup, trainer=replace(s.setup.trainer))) for s in scores]
    with patch("matrix.plan.estimate.states.find_runtime", changed):
        return [score for score in copies if score.memory]


def markdown(rows: Iterable[tuple[object, ...]]) -> str:
    header, *body = (f"| {' | '.join(map(str, row))} |" for row in rows)
    return "\n".join([header, "|---|" + "--:|" * header.count(" | "), *body])


def tables(scores: list[Score]) -> list[str]:
    """Those that docs/memory.md shows."""
    found = kind_rows(scores), error_rows(by_age(scores)), verdict_rows(scores), audit_rows(scores)
    return list(map(markdown, found))


def main() -> None:
    scores = score_rows()
    if "--rows" in sys.argv[1:]:
        for score in scores:
            row, memory = score.row, score.memory
            error = "" if score.error is None else f"{score.error:+.0%}"
            print(
                f"{row['id']:<16}{row['observation']:<10}{memory.verdict:<6}"
                f"{memory.total_gib:6.1f} of {memory.capacity_gib:.1f} GiB {error}"
            )
    print(markdown(error_rows(by_source(scores))), *tables(scores), sep="\n\n")


if __name__ == "__main__":
    main()
