import pytest

from matrix.run.runner.matching import match_runs
from matrix.run.runner.resume import (
    Checkpoints,
    admit,
    check_adopted,
    check_layout,
    check_start,
    new_phase,
)
from matrix.run.runner.system import Refused
from tests.run.runner.units.jobs import job, record

ANNEAL = {"phase": "anneal", "follows": "main", "continues": True, "first_step": 10}
SEEDED = job({"SEED": "1"}, variables=("SEED",))


def outcome(check):
    try:
        check()
    except Refused as refusal:
        return str(refusal)
    return "admitted"


@pytest.mark.parametrize(
    ("trained", "new", "accept", "expected"),
    [
        ([(job(), 4)], job(), False, "admitted"),
        ([(job(), 4)], job({"LR": "1e-1", "N": "2", "A": "1"}), False, "admitted"),
        ([(job(), 4)], job({"LR": "0.2"}), False, "lr was 0.1, and is now 0.2"),
        ([(job(), 4)], job({"LR": "0.2"}), True, "admitted"),
        ([(job(), 4)], job({"LR": "0.2"}, fixed=("lr",)), True, "hf cannot change this"),
        ([(job(), 0)], job({"LR": "0.2"}), False, "admitted"),
        ([(job(), 4)], job(schedule="cosine"), False, "schedule was not set"),
        ([(job(), 4)], SEEDED, False, "$SEED was not set, and is now 1"),
        ([(SEEDED, 4)], job(), False, "admitted"),
        ([(SEEDED, 4)], job(setup="echo $SEED"), False, "$SEED was 1, and is now not set"),
        ([(job(), 10)], job(last_step="12"), False, "admitted"),
        ([(job(), 4)], job(last_step="8"), False, "last_step was 10, and is now 8"),
        ([(job(), 4)], job(last_step="3"), True, "past the new last step"),
        ([(job(), 4)], job(phase="renamed"), True, "step 4 is another phase's"),
        ([(job(), 4), (job(phase="long", follows="main"), 6)], job(), True, "did not finish"),
        ([(job(), 10)], job(**ANNEAL, last_step="12"), False, "admitted"),
        (
            [(job(), 10), (job(**ANNEAL, last_step="12"), 11)],
            job(last_step="11"),
            True,
            "phase anneal has trained on",
        ),
        (
            [(job(), 10), (job(**ANNEAL, last_step="12"), 11)],
            job(**{**ANNEAL, "phase": "inserted"}, last_step="12"),
            True,
            "step 11 is another phase's",
        ),
    ],
)
def test_what_may_go_on_from_a_record(trained, new, accept, expected):
    found = Checkpoints(trained[-1][1], exist=True)
    assert expected in outcome(lambda: admit(record(*trained), new, found, accept=accept))


@pytest.mark.parametrize(
    ("saved", "finished", "expected"),
    [
        (10, True, "admitted"),
        (9, False, "continues from step 10, but"),
        (10, False, "did not end cleanly"),
        (11, True, "step 11 is another phase's"),
    ],
)
def test_where_a_continuing_phase_may_start(saved, finished, expected):
    run, anneal = record((job(), saved)), job(**ANNEAL, last_step="12")
    run.phases[0].finished = finished
    assert expected in outcome(lambda: check_start(run, anneal, new_phase(anneal), saved))


@pytest.mark.parametrize(
    ("variables", "fixed", "expected"),
    [
        ({"N": "2"}, (), "admitted"),
        ({"N": "2"}, ("dp",), "dp was 2, and is now 4; it works with --nodes 1"),
        ({"N": "2", "TP": "2"}, ("dp",), "admitted"),
    ],
)
def test_a_move_keeps_what_the_trainer_cannot_change(variables, fixed, expected):
    moved = job(variables, fixed=fixed)
    assert expected in outcome(lambda: check_layout(record((job(), 4)), moved, 4))


def test_an_older_run_does_not_silently_get_new_flags():
    run, new = record((job(), 4)), job(new_flags=("--split",))
    assert outcome(lambda: check_adopted(run, new, 4, accept=False)) == "admitted"
    run.adopted, run.attempts[0].started = True, 0
    assert "trained without --split" in outcome(lambda: check_adopted(run, new, 4, accept=False))
    assert outcome(lambda: check_adopted(run, new, 4, accept=True)) == "admitted"


def sized(nodes, lr="0.1", **fields):
    return job({"N": str(nodes), "LR": lr}, **fields)


@pytest.mark.parametrize(
    ("runs", "records", "expected"),
    [
        ({"box_1": sized(1)}, {"box_1": sized(1), "box_2": sized(2)}, {"box_1": "box_1"}),
        ({"box_4": sized(4)}, {"box_2": sized(2)}, {"box_4": "box_2"}),
        ({"box_4": sized(4, last_step="20")}, {"box_2": sized(2)}, {"box_4": "box_2"}),
        ({"box_4": sized(4, "0.2")}, {"box_2": sized(2)}, {}),
        ({"box_1": sized(1, "0.2")}, {"box_1": sized(1)}, {"box_1": "box_1"}),
        ({"box_1": sized(1), "box_4": sized(4)}, {"box_1": sized(1)}, {"box_1": "box_1"}),
        (
            {"a1": sized(1), "a2": sized(2), "b1": sized(1, "0.2")},
            {"box_1": sized(1), "box_2": sized(2)},
            {"a1": "box_1", "a2": "box_2"},
        ),
        ({"box_4": sized(4)}, {"box_1": sized(1), "box_2": sized(2)}, "has box_1, box_2"),
        ({"box_1": sized(1), "box_4": sized(4)}, {"box_2": sized(2)}, "has box_1, box_4"),
    ],
)
def test_a_run_is_found_by_what_it_trains(runs, records, expected):
    runs = {name: [first] for name, first in runs.items()}
    records = {name: record((first, 4)) for name, first in records.items()}
    if isinstance(expected, str):
        assert expected in outcome(lambda: match_runs(runs, records))
    else:
        assert match_runs(runs, records) == expected
