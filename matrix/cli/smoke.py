"""`jobmatrix submit --smoke`: follow a smoke test's jobs, and say what they showed."""

import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

from matrix.api import launchable
from matrix.check.launch.smoke import check_smoke_directory
from matrix.cli import output, watching
from matrix.cli.log_files import LogReader
from matrix.cli.output import Column
from matrix.cli.submissions import shell_path
from matrix.core.job import Job
from matrix.plan.measurements.evidence import Evidence
from matrix.plan.solver.smoke import SmokeTest, smoke_tests
from matrix.plan.solver.solution import Solution
from matrix.run.logs.diagnosis import diagnose
from matrix.run.logs.jobs import LoggedJob
from matrix.run.logs.smoke import CHECKS, Half, Verdict, has_overrun, judge
from matrix.run.logs.status import JobStatus, SubmissionStatus
from matrix.run.runner.cancelling import cancel_jobs
from matrix.run.runner.commands import Submitted
from matrix.run.runner.system import sigterm_as_ctrl_c
from matrix.text.numbers import amount
from matrix.text.problem import NoSolution, Problem
from matrix.text.wording import count

_WORDS = {True: "yes", False: "NO", None: "?"}
_STEP_LINE = "have it print `jobmatrix: step=N global_batch=N` after each step"


def solve_smoke(solution: Solution, evidence: Evidence) -> tuple[Solution, list[SmokeTest]]:
    """Make the short jobs of a smoke test. Raises NoSolution if the real ones cannot run."""
    solution = launchable(solution)
    short, tests = smoke_tests(solution, evidence)
    if intrusions := check_smoke_directory(short):
        raise NoSolution(*intrusions)
    return replace(short, problems=solution.problems), tests


def follow_smoke(submitted: Submitted, tests: Sequence[SmokeTest], *, as_json: bool) -> int:
    """Wait for the jobs, and print each test's verdict. Returns the exit status."""
    submission = submitted.submission
    statuses = {job.name: job for job in _wait(submitted)}
    verdicts = [
        judge(_half(test.first, statuses), _half(test.resumed, statuses) if test.resumed else None)
        for test in tests
    ]
    pairs = _once_for_each_job(zip(tests, verdicts, strict=True))
    if as_json:
        jobs = [_to_json(*pair) for pair in pairs]
        output.emit_json({"submission": str(submission.original), "jobs": jobs})
    else:
        remarks = [line for text in _remarks(pairs) for line in output.paragraph(text)]
        where = "" if submission.original == submission.directory else ", where the volume is"
        delete = f"To delete its checkpoints and logs{where}: "
        delete += f"rm -r {shell_path(submission.original)}"
        table = output.table(_columns(pairs))
        output.emit("\n".join([*table, "", *remarks, output.printable(delete), ""]))
    output.report(_problems(pairs, submission.original))
    return int(any(verdict.cause for verdict in verdicts))


def _wait(submitted: Submitted) -> list[JobStatus]:
    """Wait for the jobs to end. Ctrl-C and SIGTERM cancel them."""

    def stop_overruns(status: SubmissionStatus) -> None:
        if overruns := [job.receipt for job in status.jobs if job.is_live and has_overrun(job)]:
            cancel_jobs(submitted.submission, overruns, lets_save=False)

    with sigterm_as_ctrl_c():
        try:
            with redirect_stdout(sys.stderr):
                return watching.watch(submitted.submission, on_update=stop_overruns).jobs
        except KeyboardInterrupt:
            cancel_jobs(submitted.submission, submitted.receipts, lets_save=False)
            output.say("Cancelled the smoke test.")
            raise


def _half(job: Job, statuses: dict[str, JobStatus]) -> Half:
    status = statuses[job.name]
    if not (status.attempt or status.state == "failed") or not Path(status.receipt.log).is_file():
        return Half.read(status, None)
    return Half.read(status, diagnose(LogReader(1).read(status.receipt.log), LoggedJob.of(job)))


def _once_for_each_job(
    pairs: Iterable[tuple[SmokeTest, Verdict]],
) -> list[tuple[SmokeTest, Verdict]]:
    """Keep one verdict for a phase that several branches have tested, a failed one if any."""
    by_name: dict[str, tuple[SmokeTest, Verdict]] = {}
    for test, verdict in pairs:
        if test.job.name not in by_name or verdict.cause:
            by_name[test.job.name] = test, verdict
    return list(by_name.values())


def _to_json(test: SmokeTest, verdict: Verdict) -> dict[str, object]:
    return {
        "name": test.job.name,
        "id": verdict.culprit.receipt.job_id,
        "passed": not verdict.cause,
        **verdict.checks,
        "cause": verdict.cause or None,
        "step_s": verdict.step_s,
        "peak_memory_gib": verdict.peak_gib,
        "log": verdict.culprit.receipt.log,
    }


def _columns(pairs: Sequence[tuple[SmokeTest, Verdict]]) -> list[Column]:
    tests, verdicts = [test for test, _ in pairs], [verdict for _, verdict in pairs]
    estimates = [amount(test.job.speed.step_s, 3) if test.job.speed else "" for test in tests]
    return [
        Column("job", [test.job.name for test in tests], right=False),
        *(Column(name, [_WORDS[v.checks[name]] for v in verdicts], right=False) for name in CHECKS),
        Column("step s", [amount(v.step_s, 3) if v.step_s else "" for v in verdicts]),
        Column("estimated", estimates, spare=2),
        Column("GiB", [f"{v.peak_gib:.1f}" if v.peak_gib else "" for v in verdicts], spare=1),
    ]


def _remarks(pairs: Sequence[tuple[SmokeTest, Verdict]]) -> Iterator[str]:
    passed = [(test, verdict) for test, verdict in pairs if not verdict.cause]
    yield f"Smoke test: {len(passed):,} of {count(len(pairs), 'job')} passed."
    if any(not test.resumed for test, _ in passed):
        yield "Saving and resuming were not tried: they need launch.progress, or restarts."
    if any(
        verdict.checks["batch"] is None or (test.resumed and verdict.checks["resumes"] is None)
        for test, verdict in passed
    ):
        yield f"A ? was not checked, since the trainer's output does not show it: {_STEP_LINE}."


def _problems(pairs: Sequence[tuple[SmokeTest, Verdict]], directory: Path) -> Iterator[Problem]:
    for test, verdict in pairs:
        culprit = verdict.culprit
        if verdict.cause and culprit.state == "cancelled" and not has_overrun(culprit):
            yield Problem("smoke", "note", f"{test.job.name} was not tested: {verdict.cause}")
        elif verdict.cause:
            hint = f"jobmatrix logs {shell_path(directory)} {shlex.quote(culprit.name)}"
            yield Problem("smoke", "error", f"{test.job.name}: {verdict.cause}", hint=hint)
