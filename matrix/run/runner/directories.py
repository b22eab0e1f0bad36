"""Choose the submission, and the checkpoint directory of each run in it."""

from __future__ import annotations

import difflib
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .adopt import adopted_record, old_logs, old_receipts, unrecorded_directories
from .job import Job
from .latest import latest_submission
from .matching import Run, can_share, is_same, match_runs, nearest
from .plan import expand
from .record import RunRecord, create_record, has_content, load_record, new_run_id, recorded_runs
from .resume import new_phase
from .submission import Submission, new_submission_name
from .system import Refused, UsageError


@dataclass(frozen=True)
class Destination:
    """Where jobs are submitted to."""

    submission: Submission
    is_resumed: bool = False
    only_run: Path | None = None  # the user named this run's folder, not the submission's
    origin: str = ""  # the pipeline and the file that submit, if a pipeline does


class Place(NamedTuple):
    """A run's checkpoint directory, with its record."""

    directory: Path
    record: RunRecord | None  # None for a user's own directory that no job has used yet


def new_destination(job: Job, name: str, origin: str = "") -> Destination:
    root = Path(expand(job.plan.root, job.variables, required=True))
    if not root.is_absolute():
        raise Refused(f"checkpoint_root is {root}, which is not a full path")
    return Destination(Submission(root / name), origin=origin)


def smoke_destination(job: Job) -> Destination:
    return new_destination(job, f"smoke-{new_submission_name()}")


def trials_destination(job: Job) -> Destination:
    return new_destination(job, f"trials-{new_submission_name()}")


def holds_trials(submission: Submission) -> bool:
    return bool(re.fullmatch(r"trials-\d{8}-\d{6}-\w+", submission.directory.name))


def is_smoke_test(submission: Submission) -> bool:
    return bool(re.fullmatch(r"smoke-\d{8}-\d{6}-\w+", submission.directory.name))


def submission_hint(typed: Path) -> str:
    """Suggest the submission that a wrong path was probably meant to be."""
    latest = latest_submission()
    homes = [typed.parent, *([latest.parent] if latest else [])]
    known = {path.name: path for home in reversed(homes) for path in _submissions_in(home)}
    # Names are mostly a date, so only a very similar one is likely to be meant.
    if close := difflib.get_close_matches(typed.name, known, n=1, cutoff=0.9):
        return f"did you mean {known[close[0]]}?"
    hint = "name the directory that `jobmatrix submit` printed after `Checkpoints and logs:`"
    return f"{hint}; the latest from this directory is {latest}" if latest else hint


def _submissions_in(folder: Path) -> list[Path]:
    try:
        return [jobs.parents[1] for jobs in sorted(folder.glob("*/.jobmatrix/jobs"))]
    except OSError:
        return []


def resumed_destination(folder: Path, origin: str = "") -> Destination:
    """Find the submission that `folder` is, or that holds the run which `folder` is."""
    if not folder.is_absolute() or not folder.is_dir():
        raise UsageError(f"{folder} is not a submission's directory; {submission_hint(folder)}")
    if not (folder / ".jobmatrix/jobs").is_dir() and (inside := _submissions_in(folder)):
        raise UsageError(f"{folder} holds submissions; name one of them, such as {inside[-1]}")
    if (
        (folder / "logs").is_dir()
        and load_record(folder) is None
        and not _is_in_a_submission(folder)
    ):
        return Destination(Submission(folder), True, origin=origin)
    if _is_in_a_submission(folder):
        only_run = None if folder.name == "logs" else folder
        return Destination(Submission(folder.parent), True, only_run, origin)
    if (record := load_record(folder)) and Path(record.submission).is_dir():
        return Destination(Submission(Path(record.submission)), True, folder, origin)
    return Destination(Submission(folder), True, origin=origin)


def _is_in_a_submission(folder: Path) -> bool:
    """Whether the folder's parent is a submission's directory."""
    logs = folder.parent / "logs"
    return (folder.parent / ".jobmatrix/jobs").is_dir() or bool(old_logs([logs]))


def runs_of(jobs: Sequence[Job]) -> dict[str, list[Job]]:
    """Group the jobs by the name of their run."""
    runs: dict[str, list[Job]] = {}
    for job in jobs:
        runs.setdefault(job.run, []).append(job)
    # A job that only reads says nothing about what its run trains.
    return {name: [j for j in run if not j.plan.reads_only] or run for name, run in runs.items()}


def new_record(run: Run, submission: Submission, parent: str = "") -> RunRecord:
    phases = [new_phase(job) for job in run if not job.plan.reads_only]
    first = run[0]
    return RunRecord(
        new_run_id(), str(submission.directory), first.size, first.point, parent, phases=phases
    )


def load_or_adopt_record(
    directory: Path, submission: Submission, jobs: Sequence[Job]
) -> RunRecord | None:
    """Load a directory's record. If it has checkpoints but no record, build one from logs.

    A CHECKPOINT_DIR from the spec may have been used by other submissions, so their logs count too.
    """
    record = load_record(directory)
    if record is None and has_content(directory):
        logs = old_logs(submission.directory.parent.glob("*/logs"))
        return adopted_record(directory, submission, jobs, logs)
    return record


class RunFinder:
    """Finds or creates each run's directory. With `writes` off, it changes no file."""

    def __init__(self, destination: Destination, jobs: Sequence[Job], *, writes: bool) -> None:
        self.destination, self.submission = destination, destination.submission
        self.jobs, self.writes = jobs, writes
        if destination.is_resumed and is_smoke_test(self.submission):
            raise Refused(f"{self.submission.directory} is a smoke test, which no run continues")
        if destination.is_resumed and holds_trials(self.submission):
            raise Refused(f"{self.submission.directory} holds trials, which no run continues")
        self.records = {p.name: r for p, r in recorded_runs(self.submission.directory).items()}
        self._unproven: set[str] = set()  # adopted folders that no log shows to be runs
        if destination.is_resumed:
            self._adopt()
        self.known = {  # the pipeline's earlier jobs have settled these
            receipt.run: Path(receipt.directory).name
            for receipt in (self.submission.receipts() if destination.origin else ())
            if receipt.origin == destination.origin
        }

    def _adopt(self) -> None:
        """Build a record for each folder that has none, as in an older release's submission."""
        directories = unrecorded_directories(self.submission)
        logs = old_logs([self.submission.logs]) if directories else []
        for directory in directories:
            record = adopted_record(directory, self.submission, self.jobs, logs)
            self.records[directory.name] = record
            if not record.attempts:
                self._unproven.add(directory.name)
            elif self.writes:
                create_record(directory, record)
        if self.writes and not self.submission.receipts():
            for receipt in old_receipts(self.submission, logs):
                self.submission.save(receipt)

    def places(self, chosen: Sequence[Job], *, is_whole: bool) -> dict[str, Place]:
        """Find or create the directory of each chosen job's run, by the run's name.

        `is_whole` says that all of the spec's jobs were chosen. If the user resumed one run's
        folder, unrelated runs are left out.
        """
        runs = {name: run for name, run in runs_of(self.jobs).items() if not run[0].user_directory}
        wanted = {job.run for job in chosen}
        found = {name: self.known[name] for name in runs if name in self.known}
        if self.destination.is_resumed:
            found = self._resumed(runs, found)
            self._require_a_run(runs, wanted, found, is_whole=is_whole)
            # After a mistyped --resume, the other folders may be anything, so they get no record.
            used = {*found.values(), *(run[0].parent_run for run in runs.values())}
            for name in self._unproven & used if self.writes else ():
                create_record(self.submission.directory / name, self.records[name])

        places = {}
        for name, run in runs.items():
            parent = run[0].parent_run
            is_left_out = self.destination.only_run and name not in found and parent not in places
            if name in wanted and not is_left_out:
                if name not in found or found[name] not in self.records:
                    found[name] = self._new_directory(name, run, self._parent(parent, found))
                directory = self.submission.directory / found[name]
                places[name] = Place(directory, self.records[found[name]])
        return {**places, **self._user_places(chosen)}

    def _parent(self, name: str, found: Mapping[str, str]) -> str:
        return found.get(name) or self.known.get(name) or name

    def _resumed(self, runs: Mapping[str, Run], known: Mapping[str, str]) -> dict[str, str]:
        """Match each run with its existing directory: first parents, then their branches."""
        found = dict(known)
        for parent in dict.fromkeys(run[0].parent_run for run in runs.values()):
            siblings = {n: run for n, run in runs.items() if run[0].parent_run == parent}
            siblings = {name: run for name, run in siblings.items() if name not in found}
            home = self._parent(parent, found)
            records = {
                name: record
                for name, record in self._candidates().items()
                if (record.parent == home or name in siblings) and name not in found.values()
            }
            found.update(match_runs(siblings, records))
            # Before a phase opened a sweep, it trained in the directory of the phase before.
            for name, run in siblings.items():
                record = self.records.get(home)
                phase = record and record.phase(run[0].plan.phase)
                if record and phase and phase.began and is_same(run, record):
                    found.setdefault(name, home)
        return found

    def _candidates(self) -> dict[str, RunRecord]:
        """List the records that may be resumed: all, or the named run's and its relatives'."""
        only = self.destination.only_run
        if only is None:
            return self.records

        def lineage(name: str) -> list[str]:
            record = self.records.get(name)
            return [name, *(lineage(record.parent) if record and record.parent else [])]

        return {
            name: record
            for name, record in self.records.items()
            if name in lineage(only.name) or only.name in lineage(name)
        }

    def _require_a_run(
        self, runs: Mapping[str, Run], wanted: set[str], found: dict[str, str], *, is_whole: bool
    ) -> None:
        """Refuse a resume that would continue nothing, unless it adds a point to a sweep."""
        asked = {name: run for name, run in runs.items() if name in wanted}
        if not asked or asked.keys() & found.keys():
            return
        is_new_point = all(name != run[0].size for name, run in asked.items())
        if is_new_point and self.records and not is_whole and not self.destination.only_run:
            return
        free = {n: r for n, r in self._candidates().items() if n not in found.values()}
        found.update(nearest(asked, free))
        if not asked.keys() & found.keys():
            where = self.destination.only_run or self.submission.directory
            there = f"it has only {', '.join(self.records)}" if self.records else "it has no run"
            raise Refused(
                f"{where} holds no run that {', '.join(asked)} could continue: {there}. To move "
                "a run, give its own folder to --resume; to start from step 0, leave out --resume"
            )

    def _new_directory(self, name: str, run: Run, parent: str) -> str:
        """Create a run's record, and return its folder's name, numbered if that was taken."""
        record = new_record(run, self.submission, parent)
        for candidate in itertools.chain([name], (f"{name}-{n}" for n in itertools.count(2))):
            directory = self.submission.directory / candidate
            is_free = candidate not in self.records
            if is_free and (not self.writes or create_record(directory, record)):
                self.records[candidate] = record
                break
            other = self.records.get(candidate) or load_record(directory)
            if other and not self.destination.is_resumed and can_share(run, other):
                self.records[candidate] = other
                break
        return candidate

    def _user_places(self, chosen: Sequence[Job]) -> dict[str, Place]:
        """Find the places of the jobs whose CHECKPOINT_DIR the spec gives."""
        only, places = self.destination.only_run, {}
        for job in chosen:
            directory = Path(job.user_directory).absolute()
            if job.user_directory and (only is None or only.resolve() == directory.resolve()):
                places[job.run] = Place(
                    directory, load_or_adopt_record(directory, self.submission, self.jobs)
                )
        return places
