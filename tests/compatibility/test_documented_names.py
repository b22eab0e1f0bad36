"""The commands, flags, keys and names that each release documented still work.

A release's interface.json holds what that release itself gave. Its names are only those that it
added to the release before. 30729d9/manual holds the examples of that commit's docs.
"""

import json
import shutil
from pathlib import Path

import pytest
import yaml

import matrix
from tests.compatibility import interface
from tests.conftest import ROOT

HERE = Path(__file__).parent
RELEASES = {
    name: json.loads((HERE / name / "interface.json").read_text(encoding="utf-8"))
    for name in ("07fe725", "30729d9")
}
# CHANGELOG.md names each of these.
CHANGED_KEYS = (
    ".trainers[].switches.always",  # flags that depend on the job are code now
    ".trainers[].switches.tp",
    ".jobs[].scaling_efficiency: number",  # null in a report that has only one node count
)
each_release = pytest.mark.parametrize("old", RELEASES.values(), ids=RELEASES)


def each_command(section):
    cases = [(name, line) for name, old in RELEASES.items() for line in old[section]]
    return pytest.mark.parametrize(("release", "line"), cases)


@pytest.fixture
def run_among_files(jobmatrix, tmp_path):
    """Run a command line among the files that a release stored."""

    def run(release, line):
        shutil.copytree(HERE / release, tmp_path, dirs_exist_ok=True)
        return jobmatrix(*line.split())

    return run


def missing(old, new):
    return [item for item in old if item not in new]


@each_release
def test_the_library_exports_the_same_names(old):
    assert [name for name in old["exports"] if not hasattr(matrix, name)] == []


@pytest.mark.usefixtures("jobmatrix")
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


@each_release
def test_every_command_has_its_flags(old):
    flags = interface.flags()
    lost = {name: missing(had, flags[name]) for name, had in old["flags"].items()}
    assert {name: gone for name, gone in lost.items() if gone} == {}


@each_command("commands")
def test_a_command_gives_its_exit_status_and_json_keys(run_among_files, release, line):
    result, old = run_among_files(release, line), RELEASES[release]["commands"][line]
    assert result.status == old["status"], result.err
    if keys := [key for key in old["keys"] or () if not key.startswith(CHANGED_KEYS)]:
        assert missing(keys, interface.json_keys(result.json)) == []


@each_command("csv")
def test_csv_columns_keep_their_names(run_among_files, release, line):
    header = run_among_files(release, line).out.splitlines()[0]
    assert missing(RELEASES[release]["csv"][line], header.split(",")) == []


@each_release
def test_rules_keep_their_names(run_among_files, old):
    line = f"validate mistake.yml --ignore global-batch,{','.join(old['rules'])}"
    result = run_among_files("07fe725", line)
    assert result.status == 0, result.err


@each_release
def test_the_catalog_keeps_its_names(jobmatrix, old):
    catalog = jobmatrix("list", "--format", "json").json
    for kind, names in old["catalog"].items():
        assert missing(names, [row["name"] for row in catalog[kind]]) == []


@each_release
def test_the_schema_has_every_spec_key(jobmatrix, old):
    assert missing(old["spec_keys"], interface.spec_keys(jobmatrix("schema").json)) == []


def test_a_job_keeps_its_variables(run_among_files):
    old = yaml.safe_load((HERE / "30729d9/sweep.gitlab-ci.yml").read_text(encoding="utf-8"))
    line = "render sweep.yaml --only SEED=1 --phase main --style extends"
    new = yaml.safe_load(run_among_files("30729d9", line).out)
    kept = {
        name: {key: new[name]["variables"].get(key) for key in entry["variables"]}
        for name, entry in old.items()
        if "variables" in entry
    }
    assert len(kept) == 2  # the node type and the job
    assert kept == {name: old[name]["variables"] for name in kept}


def test_a_swept_value_with_no_setting_keeps_its_variable(run_among_files):
    jobs = run_among_files("30729d9", "plan manual/sweep.yaml --format json").json["jobs"]
    assert {job["variables"]["JOBMATRIX_MODEL"] for job in jobs} == {"gpt2", "gpt2-medium"}


def test_the_hooks_keep_their_ids():
    hooks = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text(encoding="utf-8"))
    assert missing(["jobmatrix-validate", "jobmatrix-render"], [hook["id"] for hook in hooks]) == []
