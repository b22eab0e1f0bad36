"""Score the memory estimate on published runs: `python -m benchmarks.memory [--rows]`.

data/README.md describes the runs. Each peak is compared on the meter that its source read.
"""

import inspect
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median

from benchmarks.organisations import (
    is_held_out,
    organisation_of,
    share_by_organisation,
    typical_errors,
)
from benchmarks.speed_runs import (
    Run,
    grouped,
    modern_runs,
    modern_setup,
    playbook_runs,
    published_runs,
    read_rows,
)
from benchmarks.tables import markdown
from matrix.cli.fit import fit, fit_flags
from matrix.core.estimates import Memory
from matrix.core.setup import Setup
from matrix.plan.estimate.activations import Activations
from matrix.plan.estimate.memory import estimate_memory, kind_of, memory_at_peak, rank_moments

SWITCHES = ("tied", "dropout", "sequence_parallel")
METERS = {"nvidia-smi": "total_gib", "reserved": "reserved_gib", "allocated": "allocated_gib"}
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


def by_organisation(scores: Iterable[Score]) -> dict[str, list[Score]]:
    return grouped(scores, lambda score: organisation_of(score.row["source"]))


def outcomes(scores: list[Score]) -> dict[str, list[Outcome]]:
    """Gather every run that is known to have worked, or to have run out of memory."""

    def worked(runs: Iterable[Run]) -> list[Outcome]:
        return [(run.setup, False) for run in runs]

    dense = [
        run
        for run in published_runs()
        if run.setup.training.used_axes or run.setup.training.is_sharded
    ]
    return {
        "Reports of memory": [(score.setup, score.failed) for score in scores],
        "Tuned recipes with experts, fp8 or cp": worked(modern_runs()),
        "Ultra-Scale Playbook": worked(playbook_runs()),
        "Other dense layouts": worked(dense),
        "The same, with `compiled` where it applies": [
            (_with_own_kernels(run), False) for run in dense
        ],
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


def error_rows(groups: dict[str, list[Score]]) -> Iterator[tuple[object, ...]]:
    yield "Jobs", "Organisations", "Peaks", "Median error", "Mean", "In range"
    for title, scores in groups.items():
        each = by_organisation(scores).values()
        errors = typical_errors([score.error for score in own] for own in each)
        yield title, len(each), len(scores), *errors, share_in_range(scores)


def share_in_range(scores: list[Score]) -> float:
    each = by_organisation(scores).values()
    return share_by_organisation([abs(s.error) <= s.memory.error for s in own] for own in each)


def verdict_rows(scores: list[Score]) -> Iterator[tuple[object, ...]]:
    yield "Runs", "Failed, called `fits`", "Worked, called `oom`"
    for title, runs in outcomes(scores).items():
        counts = (wrong_verdicts(runs, failed) for failed in (True, False))
        yield title, *(f"{wrong} of {total}" if total else "" for wrong, total in counts)


def tables(scores: list[Score]) -> list[str]:
    """Make the tables that docs/memory.md shows."""
    held_out = peaks(scores, held_out="yes")
    kinds = grouped(held_out, lambda score: kind_of(score.setup).name)
    return [markdown(error_rows({"all": held_out, **kinds})), markdown(verdict_rows(scores))]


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
    for held_out, title in (("no", "Shaped the estimate"), ("yes", "Held out")):
        rows = [(title, "Peaks", "Median error", "Too high by")]
        for name, own in by_organisation(peaks(scores, held_out=held_out)).items():
            errors = [score.error for score in own]
            rows.append((name, len(own), median(map(abs, errors)), median(errors)))
        print(markdown(rows), end="\n\n")
    print(*tables(scores), sep="\n\n")


if __name__ == "__main__":
    main()
