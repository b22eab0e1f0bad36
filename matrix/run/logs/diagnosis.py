"""What a log shows: how its job ended and why, whether it ran as solved, its speed and memory."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from math import isclose

from matrix.run.logs import failures
from matrix.run.logs.jobs import LoggedJob, named_in_log
from matrix.run.logs.log import Attempt, Finding, Log
from matrix.run.logs.performance import find_memory, find_speed
from matrix.run.logs.step_formats import ANY_TRAINER, SOURCES
from matrix.run.logs.steps import Progress
from matrix.text.numbers import amount
from matrix.text.problem import InputError, Location, Problem
from matrix.text.wording import count

_RATE_TOLERANCE = 0.01  # trainers print a rate to as few as three digits
_LAST_LINES = 10  # a traceback this near the end is how the job ended
# A finite loss has blown up when it ends this many times above the first, and one nat above it.
_BLOWN_UP = 2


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

    @property
    def name(self) -> str | None:
        return self.job.name if self.job else None

    @property
    def findings(self) -> list[Finding]:
        """One of each kind at most."""
        return [*self.failures, *self.earlier_failures, *filter(None, (self.speed, self.memory))]

    @property
    def out_of_memory(self) -> Finding | None:
        return next((failure for failure in self.failures if failure.kind == "oom"), None)

    @property
    def own_speed(self) -> Finding | None:
        """Its speed, unless that is of another batch: an unfinished ramp-up, or another job."""
        logged = self.speed and self.speed.figures.get("global_batch")
        is_other = logged and self.job and logged != self.job.key.global_batch
        return None if is_other or self.mismatches else self.speed

    @property
    def step_s(self) -> float | None:
        return self.own_speed.figures.get("step_s") if self.own_speed else None

    def problem(self, rule: str, message: str, line: int | None = None, hint: str = "") -> Problem:
        return Problem(rule, "error", message, Location(self.log.file, line), self.name, hint)


def diagnose(log: Log, job: LoggedJob | None = None) -> Diagnosis:
    key, trainer = (job.key, job.trainer) if job else (None, None)
    source, progress = _progress(log)
    for attempt in log.attempts:
        found = [failures.as_missing_ranks(f, log, key) for f in attempt.failures.values()]
        attempt.failures = {failure.kind: failure for failure in found}
    overcome = _take_overcome(log.attempt, progress)
    mismatches = list(_mismatches(log, job, source, progress)) if job else []
    causes = failures.first_causes(log.attempt, [*mismatches, *_divergence(log, job)])
    is_complete = _is_complete(log, job, progress)
    if crash := _crash(log, causes, is_complete):
        causes.append(crash)
    final = tuple(failures.explain_failure(cause, key, trainer) for cause in causes)
    earlier: dict[str, Finding] = {}
    for number, attempt in enumerate(log.attempts[:-1], 1):
        for cause in failures.first_causes(attempt)[:1]:
            if all(cause.kind != failure.kind for failure in final):
                explained = failures.explain_failure(cause, key, trainer)
                note = f"that ended attempt {number} of {len(log.attempts)}; the job restarted"
                earlier[cause.kind] = replace(
                    explained, figures={**explained.figures, "attempt": number}, advice=(note,)
                )
    for cause in failures.first_causes(overcome)[:1]:
        explained = failures.explain_failure(cause, key, trainer)
        earlier[cause.kind] = replace(explained, advice=("the job went on, and finished",))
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


def diagnose_alone(log: Log) -> Diagnosis:
    """Without a spec the job only sharpens the findings, so it can be done without."""
    with suppress(InputError):
        return diagnose(log, named_in_log(log, None))
    return diagnose(log)


def _progress(log: Log) -> tuple[str, Progress | None]:
    """That of the first trainer with a loss, or else of the first with steps."""
    known = [(source, log.progress[source]) for source in SOURCES if source in log.progress]
    known.sort(key=lambda pair: not (pair[1].recent or pair[1].bad_steps))
    return known[0] if known else ("", None)


def _take_overcome(attempt: Attempt, progress: Progress | None) -> Attempt:
    """The failures before the last step of an attempt that finished: torchrun may restart ranks."""
    if not (progress and attempt.saved_last_step and attempt.exit_ok):
        return Attempt()
    kinds = [
        kind for kind, failure in attempt.failures.items() if failure.line < progress.last_line
    ]
    return Attempt({kind: attempt.failures.pop(kind) for kind in kinds})


def last_step(job: LoggedJob | None, progress: Progress | None) -> int | None:
    """A trainer that was told fewer steps than the job has does not finish the job."""
    return max((progress and progress.planned) or 0, (job and job.last_step) or 0) or None


def _is_complete(log: Log, job: LoggedJob | None, progress: Progress | None) -> bool:
    attempt, last = log.attempt, last_step(job, progress)
    if attempt.saved_last_step or attempt.restarts or attempt.gave_up:
        return attempt.saved_last_step
    ended_well = attempt.exit_ok or attempt.trainer_done
    if not (progress and last) or progress.step is None:
        return ended_well
    # Some trainers count each phase from 0. Only their own last step can contradict their word.
    if attempt.trainer_done and not progress.planned:
        return True
    # The last report may come a little before the last step, or count from 0.
    return progress.step >= last or (ended_well and progress.step + progress.interval >= last)


def _crash(log: Log, causes: list[Finding], is_complete: bool) -> Finding | None:
    attempt = log.attempt
    if "cancelled" in attempt.failures or (is_complete and attempt.exit_ok):
        return None
    if causes:
        return attempt.gave_up if causes[0].kind in failures.INTERRUPTIONS else None
    at_the_end = bool(attempt.exception and attempt.exception.line > log.line - _LAST_LINES)
    return failures.unexplained_crash(attempt, ends_in_traceback=at_the_end and not is_complete)


def _status(
    log: Log,
    final: tuple[Finding, ...],
    is_complete: bool,
    progress: Progress | None,
    job: LoggedJob | None,
) -> tuple[str, str]:
    faults = [failure for failure in final if failure.kind not in failures.INTERRUPTIONS]
    if faults:
        return "diverged" if faults[0].kind in ("nan", "diverged") else "failed", faults[0].message
    was_cancelled = "cancelled" in log.attempt.failures and not log.attempt.saved_last_step
    if is_complete and not (final or was_cancelled):
        return "completed", ""
    if final:
        reason = final[0].message
    elif log.attempt.restarts:
        reason = "it is waiting to restart"
    else:
        reason = "it was cancelled" if was_cancelled else "its log stops"
    if progress and progress.step is not None:
        last = last_step(job, progress)
        reason += f", at step {progress.step:,}" + (f" of {last:,}" if last else "")
    return "unfinished", reason


def _divergence(log: Log, job: LoggedJob | None) -> Iterator[Finding]:
    source, progress = _progress(log)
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


def _mismatches(
    log: Log, job: LoggedJob, source: str, progress: Progress | None
) -> Iterator[Finding]:
    """What the trainer printed, against what was solved."""
    key = job.key
    solved = {
        "world_size": None if key.training.sharding == "dataparallel" else key.gpus,
        "global_batch": key.global_batch,
        "step_tokens": key.global_batch * key.seq_len if key.seq_len else None,
    }
    for name, expected in solved.items():
        if not (expected and name in log.printed_range):
            continue
        lowest, highest = log.printed_range[name]
        may_be_lower = log.batch_ramps and name != "world_size"
        if highest.value <= expected and (may_be_lower or lowest.value == expected):
            continue
        printed = highest if highest.value > expected else lowest
        value = round(printed.value)
        if name == "world_size":
            kind, cure = "world-size", failures.FIX_THE_LAUNCHER
            message = f"ran {count(value, 'rank')}, not the job's {expected:,}"
        else:
            kind, unit = "batch-mismatch", " tokens" * (name == "step_tokens")
            cure = "check the number of ranks, and that no flag or config sets the batch again"
            message = f"ran a global batch of {value:,}{unit}, not the job's {expected:,}"
        figures: dict[str, float] = {name: value, f"solved_{name}": expected}
        message = f"{printed.source} {message}"
        yield Finding(kind, printed.line, printed.source, figures, message=message, advice=(cure,))
    if job.lr:
        yield from _rate_mismatch(log, job.lr, source, progress)


def _rate_mismatch(
    log: Log, lr: float, source: str, progress: Progress | None
) -> Iterator[Finding]:
    """A schedule keeps the rate below its peak, so most reports can only show that it is higher."""
    if printed := log.printed_range.get("lr"):
        value, line, source, _ = max(printed, key=lambda each: abs(each.value - lr))
        is_other, words = not isclose(value, lr, rel_tol=_RATE_TOLERANCE), "was set to"
    elif progress and progress.highest_lr:
        value, line = progress.highest_lr, progress.highest_lr_line
        too_low = (progress.peak_lr_bound or lr) < lr * (1 - _RATE_TOLERANCE)
        is_other, words = too_low or value > lr * (1 + _RATE_TOLERANCE), "reached"
    else:
        return
    if is_other:
        message = f"{source}'s learning rate {words} {value:g}, not the job's {lr:g}"
        advice = ("check that no flag, config or scheduler sets the rate again, or scales it",)
        figures = {"lr": value, "solved_lr": lr}
        yield Finding("rate-mismatch", line, source, figures, message=message, advice=advice)
