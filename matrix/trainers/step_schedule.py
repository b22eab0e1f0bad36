"""A schedule, for a trainer whose scheduler counts the steps since the start of the run.

A decay that starts in mid-run is told as a warm-up that ends there, and so is already over.
"""

from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from matrix.core.job import Job
from matrix.core.schedule import JobSchedule
from matrix.text.wording import listing


class Fault(NamedTuple):
    """Why a trainer cannot follow a schedule."""

    reason: str
    hint: str


def step_values(schedule: JobSchedule) -> dict[str, str]:
    peak = round(schedule.peak_step)
    values = {"warmup_steps": str(peak)}
    if schedule.end_step is not None:
        values["decay_steps"] = str(max(round(schedule.end_step), peak + 1))
    given = schedule.given
    return values | {"decay": given.decay, "min_lr": number_text(float(given.min_lr))}


def step_faults(schedule: JobSchedule) -> Iterator[Fault]:
    if schedule.warmup_start:
        reason = "its warm-up can start only at step 0 of the run"
        yield Fault(reason, "give this phase's schedule no warm-up")
    elif round(schedule.peak_step) < 0:
        reason = "it counts steps, and at this smaller batch the decay would start before step 0"
        yield Fault(reason, "keep the tokens of a step, or give this phase a schedule of its own")


def missing_settings(job: Job, schedule: JobSchedule) -> Iterator[Fault]:
    is_needed = {
        "warmup_steps": schedule.peak_step != 0,
        "decay_steps": schedule.decays and schedule.end_step != job.last_step,
        "decay": True,
        "min_lr": schedule.decays and schedule.given.min_lr > 0,
    }
    held = {setting.holds for setting in job.trainer.schedule_settings}
    if missing := [name for name, needed in is_needed.items() if needed and name not in held]:
        hint = "name them under trainer.schedule_settings, or give the schedule in your command"
        yield Fault(f"it has no setting for {listing(missing, 'and')}", hint)


def min_lr_factor(job: Job, schedule: JobSchedule) -> float:
    """The learning rate at the end of the decay, as a share of the job's."""
    return float(schedule.given.min_lr / job.lr.value) if schedule.decays and job.lr else 1.0


def number_text(number: float) -> str:
    """A float with 12 digits. argparse takes a negative one for a flag if it has an exponent."""
    rounded = float(f"{number:.12g}")
    text = repr(rounded).replace("e-0", "e-")  # as people write it: 3e-5
    return format(Decimal(text), "f") if rounded < 0 else text
