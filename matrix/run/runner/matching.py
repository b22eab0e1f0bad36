"""Find which recorded run each run of a spec continues, by what they train. No I/O."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from .job import Job
from .record import Change, Phase, RunRecord
from .resume import differences, needs_consent
from .system import Refused

Run = Sequence[Job]  # its phases, in order
Test = Callable[[Run, RunRecord], bool]


def match_runs(runs: Mapping[str, Run], records: Mapping[str, RunRecord]) -> dict[str, str]:
    """Map each run's name to the directory that it continues. Raises Refused if that is unclear."""
    matched: dict[str, str] = {}

    def pairs(*tests: Test) -> list[tuple[str, str]]:
        taken = set(matched.values())
        return [
            (name, directory)
            for name in runs.keys() - matched.keys()
            for directory in records.keys() - taken
            if all(test(runs[name], records[directory]) for test in tests)
        ]

    def match_alike(test: Test) -> None:
        for hints in ((_same_size, _same_layout), (_same_size,), (_same_point,), ()):
            matched.update(_unambiguous(pairs(test, *hints)))
        if rivals := sorted(pairs(test)):
            raise _ambiguous(rivals)

    namesakes = [name for name in runs if name in records]
    matched.update({name: name for name in namesakes if is_same(runs[name], records[name])})
    match_alike(is_same)
    taken = set(matched.values())
    matched.update({name: name for name in namesakes if name not in {*matched, *taken}})
    match_alike(_is_same_but_for_length)
    return matched


def nearest(runs: Mapping[str, Run], records: Mapping[str, RunRecord]) -> dict[str, str]:
    """Pair the run and the record that differ least, so that a refusal can show the changes."""
    distances = {
        (name, directory): len(changes) + (not _same_size(run, record))
        for name, run in runs.items()
        for directory, record in records.items()
        for changes in [_changes(run, record)]
        if _shared_phases(run, record) and not any(c.key in ("model", "trainer") for c in changes)
    }
    least = min(distances.values(), default=0)
    closest = sorted(pair for pair, distance in distances.items() if distance == least)
    if closest and not _unambiguous(closest):
        raise _ambiguous(closest)
    return _unambiguous(closest)


def _unambiguous(pairs: Sequence[tuple[str, str]]) -> dict[str, str]:
    """Keep the pairs whose run and whose directory appear in no other pair."""
    names, directories = (Counter(pair[side] for pair in pairs) for side in (0, 1))
    return {name: found for name, found in pairs if names[name] == directories[found] == 1}


def _ambiguous(pairs: Sequence[tuple[str, str]]) -> Refused:
    names, directories = (", ".join(dict.fromkeys(pair[side] for pair in pairs)) for side in (0, 1))
    return Refused(
        f"it is unclear which run is meant: the spec has {names}, and the submission has "
        f"{directories}; resume one run's own folder, with one node count"
    )


def _shared_phases(run: Run, record: RunRecord) -> list[tuple[Job, Phase]]:
    """Pair the run's jobs with the record's phases: those that began, if any did."""
    shared = [(job, phase) for job in run if (phase := record.phase(job.plan.phase))]
    return [(job, phase) for job, phase in shared if phase.began] or shared


def _changes(run: Run, record: RunRecord) -> list[Change]:
    return [
        change
        for job, phase in _shared_phases(run, record)
        for change in differences(phase, job)
        if needs_consent(change, job)
    ]


def _is_same_but_for_length(run: Run, record: RunRecord) -> bool:
    if not _shared_phases(run, record):  # a later phase that is submitted alone
        return record.phase(run[0].plan.follows) is not None and not run[0].parent_run
    return not _changes(run, record)


def is_same(run: Run, record: RunRecord) -> bool:
    """Whether the run has the record's settings and the same number of steps."""
    lengths = [phase.last_step == job.last_step for job, phase in _shared_phases(run, record)]
    return all(lengths) and _is_same_but_for_length(run, record)


def can_share(run: Run, record: RunRecord) -> bool:
    """Whether a run may use a namesake's directory, as when two pipeline files hold its phases."""
    return not _shared_phases(run, record) or is_same(run, record)


def _same_size(run: Run, record: RunRecord) -> bool:
    sizes = [f"{attempt.node_type}_{attempt.nodes}" for attempt in record.attempts]
    return run[0].size in (record.size, *sizes)


def _same_layout(run: Run, record: RunRecord) -> bool:
    return any(attempt.layout == job.layout for job in run for attempt in record.attempts)


def _same_point(run: Run, record: RunRecord) -> bool:
    return run[0].point == record.point
