import json
import random
from dataclasses import replace

import pytest
import yaml
from jsonschema import Draft202012Validator

from matrix.plan.measurements.evidence import FIGURES, Evidence, Run
from matrix.plan.measurements.file import GROUPS, read_records, updated_text, with_run
from matrix.plan.measurements.key import KEYS
from matrix.text.problem import InputError
from matrix.text.resources import SCHEMAS
from matrix.text.source import Source
from tests.plan.measurements.helpers import failed, ran, setup

SCHEMA = json.loads((SCHEMAS / "measurements.json").read_text())


def runs(*logs):
    return tuple(Run(date="2025-01-01T10:00:00Z", status="completed", log=log) for log in logs)


RECORDS = (
    replace(ran(1.25), spread=0.01, reserved_gib=9.5, runs=runs("00000017", "1e500000")),
    replace(failed(micro_batch=32), runs=runs("5d0c91aa")),
)


def update(text, before, after):
    return updated_text(Source("file", text), before, after)


TEXT = update("", (), RECORDS)


def read(text):
    return read_records(Source("file", text))


def test_records_come_back_as_written_and_match_the_schema():
    assert read(TEXT) == RECORDS
    Draft202012Validator.check_schema(SCHEMA)
    Draft202012Validator(SCHEMA).validate(yaml.safe_load(TEXT))


def test_the_schema_and_the_file_cover_every_field():
    entry = SCHEMA["$defs"]["entry"]["properties"]
    assert all(entry[group]["properties"].keys() <= set(keys) for group, keys in GROUPS.items())
    assert tuple(entry["measured"]["properties"]) == FIGURES
    assert sorted(key for keys in GROUPS.values() for key in keys) == sorted(KEYS)


@pytest.mark.parametrize(
    "name", ["1", "no", "a: b", "{x}, #y", "*a", "é\x1b\n", " ", "null", "1e3"]
)
def test_names_stay_text(name):
    records = (replace(ran(model="", phase=name, node_type=name), job=name),)
    assert read(update("", (), records)) == records


@pytest.mark.parametrize(
    ("old", "new"), [("true", "True"), ("tp: 1, pp: 1, ", ""), ('"00000017"', "00000017")]
)
def test_other_spellings_of_an_entry(old, new):
    assert old in TEXT
    assert read(TEXT.replace(old, new)) == RECORDS


def test_a_later_run_replaces_only_the_figures_that_it_has():
    (record, _) = with_run(RECORDS, replace(ran(2.0), runs=runs("b")))
    assert (record.step_s, record.spread, record.reserved_gib) == (2.0, None, 9.5)


def test_of_an_entry_that_a_merge_doubled_the_one_in_use_is_updated():
    records = with_run((ran(1.0), ran(2.0)), replace(ran(3.0), runs=runs("c")))
    assert Evidence(records).speed(setup(), 1, None).step_s == 3.0


def test_an_earlier_log_recorded_again_changes_nothing():
    first, second = replace(ran(1.0), runs=runs("a")), replace(ran(2.0), runs=runs("b"))
    records = with_run(with_run((), first), second)
    assert with_run(records, first) == records


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_comments_and_line_ends_survive_an_update(line_end):
    text = TEXT.replace("  - job: failed", "  # before the driver update\n  - job: failed")
    text = text.replace("\n", line_end)
    after = with_run(with_run(RECORDS, replace(ran(2.0), runs=runs("b"))), ran(nodes=1))
    updated = update(text, RECORDS, after)
    assert read(updated) == after
    assert f"{line_end}  # before the driver update{line_end}" in updated
    assert updated.count("\n") == updated.count(line_end)


@pytest.mark.parametrize(
    "text", ["", "# none\n", "version: 1\nmeasurements:\n", "{version: 1, measurements: []}"]
)
def test_a_file_whose_entries_were_deleted_is_used_again(text):
    assert read(text) == ()
    assert read(update(text, (), RECORDS)) == RECORDS


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version: 2", "version: 3\nnew: key", 'reads versions 1 and 2, not "3"'),
        ("step_s: 1.25", "step_s: 0", "step_s must be at least 1e-09"),
        ("step_s: 1.25", "step_s: .nan", "step_s must be a number"),
        ("step_s: 1.25", "steps_s: 1.25", 'did you mean "step_s"'),
        ("nodes: 4", "nodes: 1000000000000000000", "nodes must be at most"),
        ("nodes: 4, ", "", "hardware needs nodes"),
        ("tp: 1", "tq: 1", 'unknown key "tq"'),
        ("tp: 1", "tp: 3", "does not divide"),
        ("recompute: none", "recompute: auto", "none, selective or full"),
        ("out_of_memory: true", "out_of_memory: true\n    measured: {step_s: 1}", "either"),
        ("out_of_memory: true\n    runs:\n      -", "out_of_memory: false\n    #", "either"),
        ("status: completed", "status: done", "status cannot be"),
        ("job: ran", "job: !!python/name:os.system ran", "no YAML tag"),
        ("  - job: failed", "<<<<<<< HEAD\n  - job: failed", "not valid YAML"),
    ],
)
def test_a_fault_is_given_its_place(old, new, message):
    with pytest.raises(InputError, match=message) as raised:
        read(TEXT.replace(old, new, 1))
    assert raised.value.problems[0].location.line > 2


@pytest.mark.slow
def test_a_damaged_file_is_refused_or_can_be_added_to():
    rng, accepted = random.Random(0), 0
    for _ in range(400):
        start = rng.randrange(TEXT.index("version"), len(TEXT))
        damage = rng.choice(["", "0", "-", ": ", "\n", "&a ", "*a", "[", "}", "#", '"', "? ", "~"])
        text = TEXT[:start] + damage + TEXT[start + rng.randrange(4) :]
        try:
            before = read(text)
        except InputError:
            continue
        accepted += 1
        after = with_run(before, ran(nodes=2))
        assert read(update(text, before, after)) == after
    assert accepted > 20


def test_an_entry_of_version_1_gets_a_run_for_each_of_its_logs():
    entry = update("", (), [replace(ran(1.5), runs=())])
    text = entry.replace("version: 2", "version: 1") + '    logs: ["a", "b"]\n'
    before = read(text)
    assert before[0].runs == (Run(log="a"), Run(step_s=1.5, log="b"))
    assert with_run(before, replace(ran(9.0), runs=runs("a"))) == before
    after = with_run(before, replace(ran(2.0), runs=runs("c")))
    written = update(text, before, after)
    assert (read(written), "logs:" in written) == (after, False)
