"""Compare what a trainer printed with the job that was solved."""

from collections.abc import Iterator
from math import isclose

from matrix.run.logs.failures import FIX_THE_LAUNCHER
from matrix.run.logs.jobs import LoggedJob
from matrix.run.logs.log import Finding, Log
from matrix.run.logs.step_formats import HUGGING_FACE
from matrix.run.logs.steps import Progress
from matrix.text.wording import count

_LR_TOLERANCE = 0.01  # trainers print a learning rate to as few as three digits
_FIX_THE_BATCH = "check the number of ranks, and that no flag or config sets the batch again"
# The Trainer rounds its speeds to three decimals, and from version 5 to four digits.
_ROUNDING, _RELATIVE_ROUNDING = 0.0005, 0.001


def find_mismatches(
    log: Log, job: LoggedJob, source: str, progress: Progress | None
) -> Iterator[Finding]:
    """Find each world size, global batch and learning rate that is not the job's."""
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
            kind, cure = "world-size", FIX_THE_LAUNCHER
            message = f"ran {count(value, 'rank')}, not the job's {expected:,}"
        else:
            kind, unit = "batch-mismatch", " tokens" if name == "step_tokens" else ""
            cure = _FIX_THE_BATCH
            message = f"ran a global batch of {value:,}{unit}, not the job's {expected:,}"
        figures: dict[str, float] = {name: value, f"solved_{name}": expected}
        message = f"{printed.source} {message}"
        yield Finding(kind, printed.line, printed.source, figures, message=message, advice=(cure,))
    if "global_batch" not in log.printed:
        yield from _batch_from_speeds(log, job)
    if job.lr:
        yield from _lr_mismatch(log, job.lr, source, progress)


def _batch_from_speeds(log: Log, job: LoggedJob) -> Iterator[Finding]:
    """Check the Hugging Face Trainer's batch, which by default only its final speeds show."""
    total = log.totals.get(HUGGING_FACE)
    # A run of whole epochs may end each with a smaller batch, so only one of steps is checked.
    if not (total and job.last_step and {"step_s", "samples_per_s"} <= total.figures.keys()):
        return
    samples_per_s, steps_per_s = total.figures["samples_per_s"], 1 / total.figures["step_s"]
    planned = job.key.global_batch
    slack = _ROUNDING * (planned + 1) + _RELATIVE_ROUNDING * samples_per_s
    if abs(samples_per_s - planned * steps_per_s) > slack:
        ran = round(samples_per_s / steps_per_s)
        yield Finding(
            "batch-mismatch",
            total.line,
            HUGGING_FACE,
            {"global_batch": ran, "solved_global_batch": planned},
            message=f"{HUGGING_FACE} ran about {ran:,} samples a step, not the job's {planned:,}",
            advice=(_FIX_THE_BATCH,),
        )


def _lr_mismatch(log: Log, lr: float, source: str, progress: Progress | None) -> Iterator[Finding]:
    """Check the peak learning rate. Under a schedule, most reports can only prove it too high."""
    if printed := log.printed_range.get("lr"):
        value, line, source, _ = max(printed, key=lambda each: abs(each.value - lr))
        is_other, words = not isclose(value, lr, rel_tol=_LR_TOLERANCE), "was set to"
    elif progress and progress.highest_lr:
        value, line = progress.highest_lr, progress.highest_lr_line
        too_low = (progress.peak_lr_bound or lr) < lr * (1 - _LR_TOLERANCE)
        is_other, words = too_low or value > lr * (1 + _LR_TOLERANCE), "reached"
    else:
        return
    if is_other:
        message = f"{source}'s learning rate {words} {value:g}, not the job's {lr:g}"
        advice = ("check that no flag, config or scheduler sets or scales the learning rate",)
        figures = {"lr": value, "solved_lr": lr}
        yield Finding("rate-mismatch", line, source, figures, message=message, advice=advice)
