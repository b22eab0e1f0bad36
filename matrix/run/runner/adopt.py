"""Adopt a checkpoint directory that has no run record, by building one from its jobs' logs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from .job import Job
from .plan import LaunchPlan
from .record import Attempt, Phase, RunRecord, has_content, load_record, new_run_id
from .resume import put_phase
from .submission import Receipt, Submission
from .system import Refused

_READ_BYTES = 256 * 1024  # from each end of a log
_JOB_LINE = re.compile(r"(?m)^jobmatrix-job: (.*)")
_DIRECTORY = re.compile(r"(?m)^Checkpoints: (.*)")
_STEPS = re.compile(r"(?m)^jobmatrix-(?:attempt|progress): .*?\bstep=(\d+) last_step=(\d+)")
_PASSED = re.compile(r"next=finished|Slurm job \d+: COMPLETED|ended=exit-0 time=\d+\n")
_ENDED = re.compile(r"next=(finished|stop)|Slurm job \d+: [A-Z]|ended=exit-\d+ time=\d+\n")
_STARTED = re.compile(r"(?m)^jobmatrix-attempt: .*?\btime=(\d+)")
_IN_THE_JOB_LINE = ("model", "trainer", "seq_len", "optimizer", "precision", "lr")


class OldLog(NamedTuple):
    path: Path
    pairs: dict[str, str]  # of its job line
    text: str  # its start and its end


def old_logs(folders: Iterable[Path]) -> list[OldLog]:
    """The logs in these folders that have a job line, oldest first."""
    logs = []
    for path in (path for folder in folders for path in folder.glob("*.log")):
        with path.open("rb") as file:
            start = file.read(_READ_BYTES)
            file.seek(max(len(start), file.seek(0, 2) - _READ_BYTES))
            text = (start + file.read()).decode("utf-8", "replace")
        if line := _JOB_LINE.search(text):
            pairs = dict(word.split("=", 1) for word in line[1].split() if "=" in word)
            logs.append(OldLog(path, pairs, text))
    return sorted(logs, key=_age)


def _age(log: OldLog) -> tuple[int, int]:
    """Make a log's sort key: when its job started, and then the job's id.

    The file's own time is of no use, since it does not survive a copy.
    """
    started = _STARTED.search(log.text)
    job_id = log.path.stem.rpartition(".")[2]
    return int(started[1]) if started else 0, int(job_id) if job_id.isdecimal() else 0


def unrecorded_directories(submission: Submission) -> list[Path]:
    """List the submission's folders that hold something, but have no run record."""
    return [
        path
        for path in sorted(submission.directory.iterdir())
        if path.is_dir() and path != submission.logs and path.name[0] != "."
        if path.suffix != ".part" and has_content(path) and load_record(path) is None
    ]


def adopted_record(
    directory: Path, submission: Submission, jobs: Sequence[Job], logs: Sequence[OldLog]
) -> RunRecord:
    """Build a directory's run record from the logs of the jobs that wrote to it.

    `jobs` are the spec's current jobs, which tell what the variables in an old log mean.
    """
    namesake = next((job for job in jobs if job.run == directory.name), None)
    record = RunRecord(new_run_id(), str(submission.directory), size=directory.name, adopted=True)
    record.parent = namesake.parent_run if namesake else ""
    for log in logs:
        old = _job_of_log(log, jobs)
        if old and _wrote_to(directory, log, old, jobs):
            phase, earlier = _phase(log, old), record.phase(old.plan.phase)
            # A retry that found nothing to do, or never started, takes nothing back.
            if (
                not earlier
                or phase.saved_step > earlier.saved_step
                or (phase.saved_step == earlier.saved_step and phase.finished)
            ):
                put_phase(record, phase)
            record.attempts.append(_attempt(log, old, phase))
            record.size, record.point = old.size, log.pairs.get("sweep", "")
    return record


def _job_of_log(log: OldLog, jobs: Sequence[Job]) -> Job | None:
    """Rebuild the job that wrote a log, from its job line. None if that line is damaged."""
    pairs = log.pairs
    phase = pairs.get(jobs[0].plan.settings.get("phase", "")) or unquote(pairs.get("phase", ""))
    today = next((job for job in jobs if job.plan.phase == phase), None)
    settings = {key: name for job in jobs for key, name in job.plan.settings.items()}
    # A size that no job has a variable for today may still have divided the GPUs.
    settings = {"tp": "TP_SIZE", "pp": "PP_SIZE", "cp": "CP_SIZE", **settings}
    plan = LaunchPlan(
        phase=phase,
        first_step=today.plan.first_step if today else 0,
        last_step=today.plan.last_step if today else "",
        settings={key: name for key, name in settings.items() if name in pairs},
        constants=pairs,
    )
    node = {
        "NODE_TYPE": pairs.get("node_type", ""),
        "GPUS_PER_NODE": pairs.get("gpus_per_node", ""),
    }
    old = Job(pairs.get("job", ""), plan, {**node, **pairs})
    try:
        # Reading these raises Refused if a value in the log is not a number.
        is_complete = old.gpus and old.layout and old.trains and list(old.global_batches())
        return old if is_complete else None
    except Refused:
        return None


def _wrote_to(directory: Path, log: OldLog, old: Job, jobs: Sequence[Job]) -> bool:
    """Whether the log's job saved its checkpoints in this directory."""
    if named := _DIRECTORY.search(log.text):
        # The submission may have been moved since.
        is_usual = directory.parent == log.path.parent.parent
        return Path(named[1]) == directory or (is_usual and Path(named[1]).name == directory.name)
    if directory.parent != log.path.parent.parent:
        return False
    # A pipeline's log does not name it. A job's name and its run's share the sweep's label.
    if any(job.name == old.name and job.run == directory.name for job in jobs):
        return True
    label = directory.name[len(old.size) + 1 :]
    has_siblings = any(directory.parent.glob(f"{old.size}_*"))
    if not directory.name.startswith(old.size):
        return False
    if label:
        return old.name.endswith(f"_{label}")
    return directory.name == old.size and not has_siblings


def _phase(log: OldLog, old: Job) -> Phase:
    trains = {key: text for key, text in old.trains.items() if key in _IN_THE_JOB_LINE}
    trains["global_batch"] = str(next(old.global_batches())[1])
    steps = _STEPS.findall(log.text)
    saved_step, last_step = map(int, steps[-1]) if steps else (0, 0)
    if not last_step and old.plan.last_step.startswith("$"):
        last_step = int(log.pairs.get(old.plan.last_step[1:], 0))
    has_passed = bool(_PASSED.search(log.text)) and "jobmatrix: stopped:" not in log.text
    return Phase(
        old.plan.phase,
        trains,
        old.plan.first_step,
        last_step,
        began=True,
        inherited_step=old.plan.first_step,
        saved_step=saved_step,
        finished=has_passed and saved_step in (0, last_step),
        from_logs=True,
    )


def _attempt(log: OldLog, old: Job, phase: Phase) -> Attempt:
    return Attempt(
        job=old.name,
        phase=phase.name,
        backend="slurm",
        job_id="",
        number=1,
        node_type=old.variables["NODE_TYPE"],
        nodes=old.nodes,
        layout=old.layout,
        started=0,
        start_step=phase.first_step,
        end_step=phase.saved_step,
        log=str(log.path),
        outcome="exit-0" if phase.finished else "unknown",
    )


def old_receipts(submission: Submission, logs: Sequence[OldLog]) -> Iterator[Receipt]:
    """A receipt for each job of an old submit.sh that may still be running."""
    for log in logs:
        name, _, job_id = log.path.stem.rpartition(".")
        named = _DIRECTORY.search(log.text)
        if (
            named
            and name == log.pairs.get("job")
            and job_id.isdecimal()
            and not _ENDED.search(log.text)
        ):
            run = Path(named[1]).name
            key = f"0-{job_id:0>12}"
            yield Receipt(
                name, "slurm", run, "", named[1], job_id=job_id, log=str(log.path), key=key
            )
