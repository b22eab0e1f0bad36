"""The files that commit 07fe725 stored, and its documented commands, flags and keys, work."""

import json
import shutil
from pathlib import Path

import pytest

import matrix
from tests.compatibility import interface

FILES = Path(__file__).parent / "07fe725"
OLD = json.loads((FILES / "interface.json").read_text(encoding="utf-8"))
RUNS = {"phases": "phases-oom.log", "pinned": "pinned.log", "weak": "weak.log"}


@pytest.fixture(autouse=True)
def _among_the_old_files(jobmatrix, tmp_path):
    shutil.copytree(FILES, tmp_path, dirs_exist_ok=True)


def missing(old, new):
    return [item for item in old if item not in new]


def test_the_library_exports_the_same_names():
    assert [name for name in OLD["exports"] if not hasattr(matrix, name)] == []


def test_the_library_works_as_its_docs_showed():
    spec = matrix.select(matrix.load_spec("bert"), nodes=[4, 16])
    solution = matrix.solve(spec)
    assert (solution[0].name, solution[0].global_batch) == ("bert--DGX1_4x8x16x128", 65536)
    Path("ci.yml").write_text(matrix.render(solution, style="extends"))
    problems = [*solution.problems, *matrix.validate("ci.yml", spec=spec).problems]
    assert [problem for problem in problems if problem.severity == "error"] == []
    with pytest.raises(matrix.JobmatrixError) as raised:
        matrix.load_spec("missing.yaml")
    assert isinstance(raised.value, matrix.InputError)
    assert raised.value.problems


def test_every_command_has_its_flags():
    flags = interface.flags()
    lost = {name: gone for name, old in OLD["flags"].items() if (gone := missing(old, flags[name]))}
    assert lost == {}


@pytest.mark.parametrize("line", OLD["commands"])
def test_a_command_gives_its_exit_status_and_json_keys(jobmatrix, line):
    result, old = jobmatrix(*line.split()), OLD["commands"][line]
    assert result.status == old["status"], result.err
    # Flags that depend on the job are code now, so the catalog does not list them.
    gone = (".trainers[].switches.always", ".trainers[].switches.tp")
    if keys := [key for key in old["keys"] or () if not key.startswith(gone)]:
        assert missing(keys, interface.json_keys(result.json)) == []


def test_csv_columns_keep_their_names(jobmatrix):
    header = jobmatrix("plan", "weak.yaml", "--format", "csv").out.splitlines()[0]
    assert missing(OLD["csv"], header.split(",")) == []


def test_rules_keep_their_names(jobmatrix):
    result = jobmatrix("validate", "mistake.yml", "--ignore", ",".join(OLD["rules"]))
    assert result.status == 0, result.err


def test_the_catalog_keeps_its_names(jobmatrix):
    catalog = jobmatrix("list", "--format", "json").json
    for kind, names in OLD["catalog"].items():
        assert missing(names, [row["name"] for row in catalog[kind]]) == []


def test_the_schema_has_every_spec_key(jobmatrix):
    assert missing(OLD["spec_keys"], interface.spec_keys(jobmatrix("schema").json)) == []


@pytest.mark.parametrize("spec", OLD["plans"])
def test_a_spec_with_its_pins_and_measurements_gives_the_same_jobs(jobmatrix, spec):
    result = jobmatrix("plan", f"{spec}.yaml", "--format", "json")
    assert result.status == 0
    assert interface.solved(result.out) == OLD["plans"][spec]


def test_the_starter_spec_renders(jobmatrix):
    assert jobmatrix("render", "starter.yaml").status == 0


@pytest.mark.parametrize(("spec", "log"), RUNS.items())
def test_a_recorded_log_is_not_recorded_twice(jobmatrix, spec, log):
    path = Path(f"{spec}.measurements.yaml")
    assert jobmatrix("diagnose", log, "--record", f"{spec}.yaml").status == 0
    assert path.read_bytes() == (FILES / path).read_bytes()


@pytest.mark.parametrize(("spec", "log"), RUNS.items())
def test_a_log_still_names_its_job(jobmatrix, spec, log):
    path = Path(f"{spec}.measurements.yaml")
    path.unlink()
    assert jobmatrix("diagnose", log, "--record", f"{spec}.yaml").status == 0
    assert path.exists()
    plan = jobmatrix("plan", f"{spec}.yaml", "--format", "json")
    assert interface.solved(plan.out) == OLD["plans"][spec]
