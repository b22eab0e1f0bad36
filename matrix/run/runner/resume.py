"""Decide whether a job may train in a directory, from that directory's record. No I/O."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import NamedTuple

from .decisions import CONTINUE_OR_KEEP_APART
from .job import Job
from .record import Change, Phase, RunRecord
from .system import Refused

ACCEPT = "--accept-changes (in a pipeline, set JOBMATRIX_ACCEPT_CHANGES=1)"


class LayoutRefused(Refused):
    """The trainer cannot load its checkpoint under this layout, but might under another."""


class Checkpoints(NamedTuple):
    """What a directory holds now."""

    saved_step: int | None  # None when the job's progress cannot be read
    exist: bool


class Admission(NamedTuple):
    """The result of checking a job against its run's record."""

    phase: Phase  # the job's phase, as the record should have it from now on
    notes: list[str]


def new_phase(job: Job) -> Phase:
    return Phase(job.plan.phase, job.trains, job.plan.first_step, job.last_step)


def differences(phase: Phase, job: Job) -> list[Change]:
    """How the job's settings differ from the recorded ones, apart from its length."""
    old, new = phase.trains, job.trains
    keys = [key for key in {**old, **new} if key in old or not phase.from_logs]
    return [Change(key, old.get(key), new.get(key)) for key in keys if old.get(key) != new.get(key)]


def needs_consent(change: Change, job: Job) -> bool:
    """Whether a change needs --accept-changes. Only dropping an unused variable does not."""
    if change.new is None and change.key.startswith("$"):
        name = change.key[1:]
        return bool(re.search(rf"\$\{{?{name}\b", job.plan.command + job.plan.setup))
    return True


def admit(record: RunRecord, job: Job, found: Checkpoints, *, accept: bool) -> Admission:
    """Check the job against its run's record, and return its phase as it should be recorded.

    Raises Refused if the job would mix its steps with another phase's, or if its settings have
    changed and `accept` is off.
    """
    recorded = record.phase(job.plan.phase)
    later = _later_phase(record, job, found)
    if recorded is None or not (recorded.began and _has_trained(record, recorded, found)):
        if later:
            raise Refused(
                f"step {later.saved_step} is another phase's: {later.name} has trained in this "
                f"run, and {job.plan.phase} has not; restore the phases, or start a new run"
            )
        # Nothing of this phase is kept, so it is free to change, as after a mistyped flag.
        return Admission(new_phase(job), [])

    # An old log need not say how its job ended, but a later phase started only after a success.
    has_passed = recorded.from_logs and recorded.saved_step in (0, recorded.last_step)
    if later and not (recorded.finished or has_passed):
        raise Refused(
            f"phase {recorded.name} did not finish, and phase {later.name} has trained in its "
            f"directory since; resume only that phase (--phase {later.name}), or start a new run"
        )

    step = recorded.saved_step if later or found.saved_step is None else found.saved_step
    changes = [replace(change, from_step=step) for change in differences(recorded, job)]
    notes = [f"{describe(change)}, from step {step}" for change in changes]
    to_accept = [change for change in changes if needs_consent(change, job)]
    is_longer = False
    if recorded.first_step != job.plan.first_step and not recorded.from_logs:
        raise Refused(
            f"phase {recorded.name} began at step {recorded.first_step}, and would now begin at "
            f"{job.plan.first_step}; restore the earlier phases' steps, or start a new run"
        )
    if recorded.last_step != job.last_step and (recorded.last_step or not recorded.from_logs):
        length = Change("last_step", str(recorded.last_step), str(job.last_step), step)
        _check_new_length(recorded, job, later, step)
        is_longer = job.last_step > recorded.last_step > 0
        changes.append(length)
        notes.append(_lengthened(recorded, job, step) if is_longer else describe(length))
        if not is_longer:
            to_accept.append(length)

    if fixed := [change for change in to_accept if change.key in job.plan.fixed]:
        raise Refused(
            f"{job.value('trainer')} cannot change this across a checkpoint: {_listed(fixed)}; "
            "restore it, or start a new run"
        )
    if to_accept and not accept:
        raise Refused(
            f"phase {recorded.name} was trained to step {step} with other settings: "
            f"{_listed(to_accept)}. Restore them, or start a new run. "
            f"To train on with the new settings, add {ACCEPT}"
        )
    phase = replace(
        recorded,
        trains=job.trains,
        first_step=job.plan.first_step,
        last_step=job.last_step,
        finished=bool(later) or (recorded.finished and not is_longer),
        inherited_step=job.plan.first_step if recorded.from_logs else recorded.inherited_step,
        from_logs=False,
        changes=[*recorded.changes, *changes],
    )
    return Admission(phase, notes)


def _has_trained(record: RunRecord, phase: Phase, found: Checkpoints) -> bool:
    """Whether a phase that began has left a result."""
    if phase.finished:
        return True
    if found.saved_step is None:
        return found.exist
    began = [each for each in record.phases if each.began]
    saved_step = found.saved_step if phase is began[-1] else phase.saved_step
    return saved_step != phase.inherited_step


def _later_phase(record: RunRecord, job: Job, found: Checkpoints) -> Phase | None:
    """Find the first phase after the job's own that has trained in the directory."""
    names = [phase.name for phase in record.phases]
    last_earlier = next((n for n in (job.plan.phase, job.plan.follows) if n in names), None)
    if last_earlier is None and job.plan.follows:
        return None  # the phase before never ran here, so the order of the others is unknown
    later = record.phases[names.index(last_earlier) + 1 :] if last_earlier else record.phases
    return next((each for each in later if each.began and _has_trained(record, each, found)), None)


def _check_new_length(recorded: Phase, job: Job, later: Phase | None, step: int) -> None:
    if later:
        raise Refused(
            f"phase {recorded.name} ended at step {recorded.last_step}, and phase {later.name} has "
            f"trained on from there, so it cannot end at {job.last_step} now; restore its steps, "
            "and add steps to the last phase or add a phase"
        )
    if 0 < job.last_step < step:
        raise Refused(f"step {step} is saved, which is past the new last step, {job.last_step}")


def _lengthened(recorded: Phase, job: Job, step: int) -> str:
    return (
        f"phase {recorded.name} now ends at step {job.last_step}, not {recorded.last_step}. "
        "If its learning rate decays over the phase, the decay is stretched to the new end, "
        f"so the learning rate jumps up after step {step}"
    )


def describe(change: Change) -> str:
    old, new = ("not set" if text is None else text or "empty" for text in (change.old, change.new))
    return f"{change.key} was {old}, and is now {new}"


def _listed(changes: list[Change]) -> str:
    return "; ".join(map(describe, changes))


def check_start(record: RunRecord, job: Job, phase: Phase, saved_step: int) -> None:
    """Refuse to start if the saved step is before or after this job's, or another phase's."""
    plan = job.plan
    if (plan.continues or plan.restarts) and saved_step < plan.first_step:
        raise Refused(
            f"this phase continues from step {plan.first_step}, but launch.progress finds step "
            f"{saved_step} saved; finish phase {plan.follows} first"
        )
    before = record.phase(plan.follows)
    if plan.continues and before and not (before.finished or before.from_logs or phase.began):
        raise Refused(
            f"phase {plan.follows} saved its last step, but did not end cleanly; resume it"
        )
    inherited = inherited_step(record, job, phase, saved_step)
    if inherited > plan.first_step and (plan.continues or plan.restarts):
        raise Refused(f"step {inherited} is another phase's; {CONTINUE_OR_KEEP_APART}")
    if saved_step > job.last_step and saved_step != inherited:
        raise Refused(f"step {saved_step} is saved, which is past the last step, {job.last_step}")


def inherited_step(record: RunRecord, job: Job, phase: Phase, saved_step: int) -> int:
    """The step that earlier phases had saved when this one began."""
    if phase.began:
        return phase.inherited_step
    # Steps that were saved before any recorded attempt are taken for this job's.
    if not record.has_supervised_attempts and (job.plan.first_step or not job.plan.follows):
        return min(job.plan.first_step, saved_step)
    return saved_step


def update_saved_step(record: RunRecord, saved_step: int) -> None:
    """Update the last attempt's saved step, if a later one has been saved since."""
    last = record.attempts[-1] if record.attempts else None
    phase = record.phase(last.phase) if last else None
    if last and phase and not phase.finished and saved_step > last.end_step:
        last.end_step = phase.saved_step = saved_step


def put_phase(record: RunRecord, phase: Phase) -> None:
    """Store a phase in the record, which lists the phases in the order in which they began."""
    names = [each.name for each in record.phases if each.began]
    record.phases = [each for each in record.phases if each.began]
    if phase.name in names:
        record.phases[names.index(phase.name)] = phase
    else:
        record.phases.append(phase)


def check_adopted(record: RunRecord, job: Job, saved_step: int, *, accept: bool) -> None:
    """Refuse to resume an older jobmatrix's checkpoint with flags that it was not trained with."""
    is_old = record.adopted and saved_step and not record.has_supervised_attempts
    if is_old and job.plan.new_flags and not accept:
        raise Refused(
            f"step {saved_step} was trained without {', '.join(job.plan.new_flags)}, which "
            "jobmatrix passes now; give the old values in the command, as its CHANGELOG shows, "
            f"or go on from there with {ACCEPT}"
        )


def check_layout(record: RunRecord, job: Job, saved_step: int) -> None:
    """Refuse a layout under which the trainer cannot load the run's checkpoint."""
    held = checkpoint_layout(record, job.plan.phase, job.plan.follows if job.plan.continues else "")
    layout = job.layout
    changes = [
        Change(key, held[key], layout[key])
        for key in job.plan.fixed
        if saved_step and key in held and key in layout and held[key] != layout[key]
    ]
    if changes:
        nodes = sorted({attempt.nodes for attempt in record.attempts if attempt.layout == held})
        raise LayoutRefused(
            f"{job.value('trainer')} cannot change this across a checkpoint: {_listed(changes)}; "
            f"it works with --nodes {' or '.join(map(str, nodes))}, and `jobmatrix submit SPEC "
            "--resume DIR --nodes N` finds a layout that keeps it, or names the node counts that do"
        )


def checkpoint_layout(record: RunRecord, *phases: str) -> dict[str, str]:
    """The layout that wrote the last checkpoint of these phases. Empty if none did."""
    attempts = [attempt for attempt in record.attempts if attempt.phase in phases]
    writers = [attempt for attempt in attempts if attempt.end_step > attempt.start_step]
    return writers[-1].layout if writers else {}
