"""Solve the rest of a run that moves to other nodes, so that its trainer can still resume."""

from matrix.plan.measurements.evidence import Evidence
from matrix.plan.solver.solution import Solution
from matrix.plan.solver.solve import solve_moved
from matrix.plan.spec.types import Spec
from matrix.run.runner.directories import Destination
from matrix.run.runner.record import RunRecord, load_record, recorded_runs
from matrix.run.runner.resume import checkpoint_layout
from matrix.trainers import behaviour_of

Remainder = tuple[str, tuple[tuple[str, str | int], ...]]  # the next phase, and what it must keep


def solve_remainder(spec: Spec, evidence: Evidence, destination: Destination) -> Solution | None:
    """Solve only the unfinished phases, keeping what the trainer cannot change.

    None if the submission's runs stand at different points. Raises NoSolution.
    """
    if destination.only_run:
        records = [record for record in [load_record(destination.only_run)] if record]
    else:
        records = list(recorded_runs(destination.submission.directory).values())
    remainders = {_remainder(spec, record) for record in records if record.attempts} - {None}
    if len(remainders) != 1 or not (remainder := remainders.pop()):
        return None
    phase, held = remainder
    return solve_moved(spec, dict(held), phase, evidence)


def _remainder(spec: Spec, record: RunRecord) -> Remainder | None:
    """Find the run's first unfinished phase, and the layout values that it has to keep."""
    fixed = behaviour_of(spec.trainer).fixed_on_resume
    finished = {phase.name for phase in record.phases if phase.finished}
    before = ""
    for phase in spec.phases:
        if phase.name not in finished:
            layout = checkpoint_layout(record, phase.name, before if phase.continues else "")
            held = {k: int(v) if v.isdecimal() else v for k, v in layout.items() if k in fixed}
            return phase.name, tuple(held.items())
        before = phase.name
    return None
