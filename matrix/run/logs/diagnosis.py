"""What a log shows: how its job ended and why, whether it ran as solved, its speed and memory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from matrix.run.logs import causes, failures
from matrix.run.logs.jobs import LoggedJob
from matrix.run.logs.log import Attempt, Finding, Log
from matrix.run.logs.mismatches import find_mismatches
from matrix.run.logs.performance import find_memory, find_progress, find_speed
from matrix.run.logs.step_formats import ANY_TRAINER
from matrix.run.logs.steps import Progress
from matrix.text.numbers import amount
from matrix.text.problem import Location, Problem
from matrix.text.wording import count

LOG_STOPS = "its log stops"  # the reason of a job that shows no ending at all
_LAST_LINES = 30  # a traceback that ends this near the log's end is how the job ended
# A finite loss has blown up when it ends this many times above the first, and one nat above it.
_BLOWN_UP = 2
# A schedule may start or end at 0, and fp16 may skip its first steps. A learning rate is stuck
# once it is 0 in this many reports, over this share of the job's steps and this many at least.
_STUCK_REPORTS, _STUCK_SHARE, _STUCK_STEPS = 3, 0.05, 50


@dataclass(frozen=True, slots=True)
class Diagnosis:
    log: Log
    job: LoggedJob | None
    status: str  # completed, failed, diverged or unfinished
    reason: str  # why it did not complete
    failures: tuple[Finding, ...]  # of its last attempt, the cause first
    mismatches: tuple[Finding, ...]  # signs that another job ran than was solved
    earlier_failures: tuple[Finding, ...]  # those that a restart came after
    speed: Finding | None
    memory: Finding | None
    progress: Progress | None
    unidentified: Problem | None = None  # why the log could not be matched with a job

    @property
    def name(self) -> str | None:
        return self.job.name if self.job else None

    @property
    def findings(self) -> list[Finding]:
        """All that the log shows: its failures, then its speed and memory."""
        return [*self.failures, *self.earlier_failures, *filter(None, (self.speed, self.memory))]

    @property
    def shows_nothing(self) -> bool:
        """Whether nothing in the file suggests that it is a job's log."""
        names_a_job = self.job or self.log.job_lines
        return not (names_a_job or self.findings or self.progress) and self.log.attempt.is_blank

    @property
    def shows_training(self) -> bool:
        """Whether it shows a step, a speed, or a checkpoint later than the one it started from."""
        start, end = self.log.attempts[0].start_step, self.log.attempt.saved_step
        has_steps = any(attempt.has_steps for attempt in self.log.attempts)
        return bool(has_steps or self.speed or (start is not None and (end or 0) > start))

    @property
    def out_of_memory(self) -> Finding | None:
        return next((failure for failure in self.failures if failure.kind == "oom"), None)

    @property
    def own_speed(self) -> Finding | None:
        """Its speed, unless it ran another batch than the job's, as during a ramp-up."""
        logged = self.speed and self.speed.figures.get("global_batch")
        is_other = logged and self.job and logged != self.job.key.global_batch
        return None if is_other or self.mismatches else self.speed

    @property
    def step_s(self) -> float | None:
        return self.own_speed.figures.get("step_s") if self.own_speed else None

    def problem(self, rule: str, message: str, line: int | None = None, hint: str = "") -> Problem:
        return Problem(rule, "error", message, Location(self.log.file, line), self.name, hint)


def diagnose(log: Log, job: LoggedJob | None = None) -> Diagnosis:
    """Explain a log. Given its job, also check that the solved job is the one that ran."""
    key, trainer = (job.key, job.trainer) if job else (None, None)
    source, progress = find_progress(log)
    for attempt in log.attempts:
        attempt.forgive_retries()
        found = [causes.as_missing_ranks(f, log, key) for f in attempt.failures.values()]
        attempt.failures = {failure.kind: failure for failure in found}
    overcome = _take_overcome(log.attempt, progress)
    mismatches = list(find_mismatches(log, job, source, progress)) if job else []
    in_steps = [*mismatches, *_divergence(log, job), *_stuck_learning_rate(source, progress, job)]
    found = causes.first_causes(log.attempt, in_steps)
    is_complete = _is_complete(log, job, progress)
    found += _ending(log, found, _finished_cleanly(log, job, progress))
    final = tuple(failures.explain_failure(cause, key, trainer) for cause in found)
    earlier = {
        cause.kind: replace(failures.explain_failure(cause, key, trainer), advice=(note,))
        for cause, note in _earlier_failures(log, overcome, has_failed=bool(final))
        if all(cause.kind != failure.kind for failure in final)
    }
    return Diagnosis(
        log,
        job,
        *_status(log, final, is_complete, progress, job),
        failures=final,
        mismatches=tuple(mismatches),
        earlier_failures=tuple(earlier.values()),
        speed=find_speed(log, key),
        memory=find_memory(log),
        progress=progress,
    )


def _earlier_failures(
    log: Log, overcome: Attempt, *, has_failed: bool
) -> Iterator[tuple[Finding, str]]:
    """Find the failures that did not end the job, each with a note on what came after it."""
    for number, attempt in enumerate(log.attempts[:-1], 1):
        for cause in causes.first_causes(attempt)[:1]:
            note = f"that ended attempt {number} of {len(log.attempts)}; the job restarted"
            yield replace(cause, figures={**cause.figures, "attempt": number}), note
    for cause in causes.first_causes(overcome)[:1]:
        yield cause, "the job went on, and finished"
    # A retry that worked is of no interest in a healthy job, but a failed save always is.
    for cause in log.attempt.survived.values():
        if has_failed or cause.kind == "storage":
            yield cause, "more steps were logged after it"
    if (traceback := _final_traceback(log)) and not has_failed:
        message = f"the log ends in {traceback.detail}"
        why = "the job was cancelled" if _was_cancelled(log) else "the job had finished by then"
        yield replace(traceback, message=message), why


def _take_overcome(attempt: Attempt, progress: Progress | None) -> Attempt:
    """Remove and return a finished attempt's earlier failures, as torchrun may restart ranks."""
    if not (progress and attempt.saved_last_step and attempt.exit_ok):
        return Attempt()
    kinds = [
        kind for kind, failure in attempt.failures.items() if failure.line < progress.last_line
    ]
    return Attempt({kind: attempt.failures.pop(kind) for kind in kinds})


def last_step(job: LoggedJob | None, progress: Progress | None) -> int | None:
    """The step at which the job ends: the later of the solved one and the trainer's own."""
    # A phase may give Megatron more steps than it is to run, to size the data for the whole run.
    if job and job.last_step and progress and progress.exits_early:
        return job.last_step
    return max((progress and progress.planned) or 0, (job and job.last_step) or 0) or None


def _is_complete(log: Log, job: LoggedJob | None, progress: Progress | None) -> bool:
    attempt, last = log.attempt, last_step(job, progress)
    if attempt.stopped or attempt.restarts:
        return False
    if attempt.saved_last_step:
        return True
    ended_well = attempt.exit_ok or attempt.trainer_done
    if not (progress and last) or progress.step is None:
        return ended_well
    # Some trainers count each phase from 0. Only their own last step can contradict their word.
    if attempt.trainer_done and not progress.planned:
        return True
    # The last report may come a little before the last step, or count from 0.
    return progress.step >= last or (ended_well and progress.step + progress.interval >= last)


def trained_nothing(log: Log, job: LoggedJob | None) -> bool:
    """Whether the log proves that no step was trained, since a checkpoint had them all."""
    start, end = log.attempts[0].start_step, log.attempt.saved_step
    if any(attempt.has_steps for attempt in log.attempts):
        return False
    if not start:  # a job that starts and ends at 0 may simply save nothing
        return log.attempt.trainer_was_idle and len(log.attempts) == 1
    last = last_step(job, find_progress(log)[1])
    return start == end or (last is not None and start >= last)


def _finished_cleanly(log: Log, job: LoggedJob | None, progress: Progress | None) -> bool:
    """Whether it exited well after its last step. A script can exit 0 after a crash too."""
    attempt = log.attempt
    shows_its_end = attempt.saved_last_step or attempt.trainer_done
    shows_its_end |= bool(progress and last_step(job, progress))
    return attempt.exit_ok and shows_its_end and _is_complete(log, job, progress)


def _was_cancelled(log: Log) -> bool:
    return "cancelled" in log.attempt.failures and not log.attempt.saved_last_step


def _final_traceback(log: Log) -> Finding | None:
    traceback = log.attempt.traceback
    return traceback if traceback and traceback.line > log.line - _LAST_LINES else None


def _ending(log: Log, found: list[Finding], finished_cleanly: bool) -> list[Finding]:
    """Find a crash that none of the failures so far explains, and why the runner stopped."""
    attempt, stopped = log.attempt, log.attempt.stopped
    if "cancelled" in attempt.failures:
        # The runner says that it stops after a cancellation too, which is no failure.
        return [stopped] if stopped and "cancel" not in stopped.detail else []
    crash = None
    if not (found or finished_cleanly):
        crash = causes.unexplained_crash(attempt, ends_in_traceback=bool(_final_traceback(log)))
    return [finding for finding in (crash, stopped) if finding]


def _status(
    log: Log,
    final: tuple[Finding, ...],
    is_complete: bool,
    progress: Progress | None,
    job: LoggedJob | None,
) -> tuple[str, str]:
    """Decide the job's status, and the reason if it did not complete."""
    if faults := [failure for failure in final if failure.kind not in causes.INTERRUPTIONS]:
        cause, stopped = faults[0], log.attempt.stopped
        reason = cause.message
        if stopped and stopped.line == final[-1].line != cause.line:
            reason += f"; {final[-1].message}"
        return "diverged" if cause.kind in ("nan", "diverged") else "failed", reason
    if is_complete and not (final or _was_cancelled(log)):
        if trained_nothing(log, job):
            return (
                "unfinished",
                "it trained no step: it started from a checkpoint that had them all",
            )
        return "completed", ""
    if final:
        reason = final[0].message
    elif log.attempt.restarts:
        reason = "it is waiting to restart"
    else:
        reason = "it was cancelled" if _was_cancelled(log) else LOG_STOPS
    if progress and progress.step is not None:
        last = last_step(job, progress)
        reason += f", at step {progress.step:,}" + (f" of {last:,}" if last else "")
    return "unfinished", reason


def _divergence(log: Log, job: LoggedJob | None) -> Iterator[Finding]:
    source, progress = find_progress(log)
    if not (progress and (progress.recent or progress.bad_steps)):
        source, progress = ANY_TRAINER, log.progress.get(ANY_TRAINER)
    advice = tuple(failures.nan_advice(job.key if job else None))
    if progress and (bad := progress.bad_steps):
        since = "" if bad.step is None else f" from step {bad.step:,}"
        message = f"the {bad.what} is NaN or infinite{since}, in {count(bad.reports, 'report')}"
        figures: dict[str, float] = {} if bad.step is None else {"step": bad.step}
        yield Finding("nan", bad.line, source, figures, message=message, advice=advice)
    elif progress and source != ANY_TRAINER and (final := progress.smoothed_loss):
        first = progress.curve[min(progress.curve)]
        if first and final > max(_BLOWN_UP * first, first + 1):
            message = f"the loss rose from {amount(first)} to {final:.4g}"
            line = progress.last_line
            yield Finding("diverged", line, source, {"loss": final}, message=message, advice=advice)


def _stuck_learning_rate(
    source: str, progress: Progress | None, job: LoggedJob | None
) -> Iterator[Finding]:
    if not (progress and (zero := progress.zero_lr) and zero.reports >= _STUCK_REPORTS):
        return
    last = last_step(job, progress)
    figures: dict[str, float] = {}
    if zero.step is None or progress.step is None:
        steps, since = zero.reports, f"in its last {count(zero.reports, 'report')}"
    else:
        steps, figures["step"] = progress.step - zero.step, zero.step
        since = f"from step {zero.step:,}" + (f" of {last:,}" if last else "")
    if steps >= max(_STUCK_STEPS, _STUCK_SHARE * (last or progress.step or 0)):
        advice = (
            "the model learns nothing while it is: the schedule may be shorter than the job",
            "check the schedule's length, and that the scheduler steps once an optimizer step",
        )
        message = f"the learning rate is 0 {since}"
        yield Finding("lr-zero", zero.line, source, figures, message=message, advice=advice)
