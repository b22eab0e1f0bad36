import shlex
import shutil
from pathlib import Path

import pytest
import yaml

from matrix.run.targets.generated import RUNNER_LINE
from tests.specs import ci_jobs, spec_text


def test_the_header_s_command_regenerates_the_file(jobmatrix, write):
    write("my specs/a.yaml", spec_text())
    flags = ["--nodes", "4, 1", "--node-type", "dgx-1", "--lr", "1e-4,2e-4", "--style", "extends"]
    text = jobmatrix("render", "./my specs/a.yaml", *flags).out
    program, *arguments = shlex.split(text.splitlines()[1].removeprefix("#"))
    assert program == "jobmatrix"
    assert jobmatrix(*arguments).out == text


def test_output_is_the_same_from_anywhere_in_a_repository(jobmatrix, write, tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    spec = write("ci/a.yaml", spec_text())
    text = jobmatrix("render", spec).out
    assert str(tmp_path) not in text
    monkeypatch.chdir(spec.parent)
    assert jobmatrix("render", "a.yaml").out == text


@pytest.mark.parametrize(
    ("text", "batches"), [("65,536", {65536}), ("32,768", {32768}), ("1024,2048", {1024, 2048})]
)
def test_the_global_batch_flag(jobmatrix, text, batches):
    result = jobmatrix("plan", "bert", "--nodes", "1", "--global-batch", text, "--format", "json")
    assert {job["global_batch"] for job in result.json["jobs"]} == batches


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["brt"], 'did you mean "bert"'),
        (["missing.yaml"], "no such file"),
        (["."], "directory"),
        (["bert", "--nodes", "1,x"], '--nodes: "x" is not a number'),
        (["bert", "--nodes", "1,024"], "without one"),
        (["bert", "--nodes", ""], "--nodes is empty"),
        (["bert", "--nodes", str(10**18)], "limit of 100,000"),
        (["bert", "--global-batch", "256,512"], "one batch or several"),
        (["bert", "--global-batch", "64k"], "65536 or 64000"),
        (["bert", "--lr", "0,006"], "with a point"),
        (["bert", "--node-type", "DGXA100"], "add it to the spec's node_types"),
        (["bert", "--phase", "3"], "Choose from 1 or 2"),
        (["bert", "--check"], "add -o FILE"),
    ],
)
def test_wrong_usage(jobmatrix, arguments, expected):
    result = jobmatrix("render", *arguments)
    assert (result.status, result.out) == (2, "")
    assert expected in result.err


def test_no_solution_writes_nothing(jobmatrix, tmp_path):
    result = jobmatrix("render", "bert", "--nodes", "3,4", "-o", "ci.yml")
    assert (result.status, result.out, list(tmp_path.iterdir())) == (1, "", [])
    skipped = jobmatrix("render", "bert", "--nodes", "3,4", "--skip-infeasible")
    assert (skipped.status, skipped.out.count("\nbert--"), skipped.err.count("skipped")) == (
        0,
        4,
        4,
    )


def test_a_file_is_written_only_on_change(jobmatrix, tmp_path):
    path = tmp_path / "ci.yml"
    jobmatrix("render", "bert", "-o", path)
    first = path.stat().st_ino
    assert path.read_text().replace(RUNNER_LINE, "") == jobmatrix("render", "bert").out
    assert "unchanged" in jobmatrix("render", "bert", "-o", path).err
    assert path.stat().st_ino == first


def test_a_hand_written_file_needs_force(jobmatrix, write):
    path = write("ci.yml", "mine: {script: [x]}\n")
    assert jobmatrix("render", "bert", "-o", path).status == 2
    assert path.read_text() == "mine: {script: [x]}\n"
    assert jobmatrix("render", "bert", "-o", path, "--force").status == 0


def test_check_names_the_jobs_values_and_gpu_hours_that_differ(jobmatrix, write, tmp_path):
    def spec(nodes, **phase):
        return write(
            "a.yaml", spec_text({"steps": 9000, **phase}, {"nodes": nodes}, model="bert-base")
        )

    check = ("render", spec([1, 2, 4]), "-o", "ci.yml", "--check")
    assert "missing" in jobmatrix(*check).err
    jobmatrix(*check[:-1])
    committed = (tmp_path / "ci.yml").read_text()
    assert jobmatrix(*check).status == 0
    spec([2, 8], max_micro_batch=4)
    result = jobmatrix(*check)
    assert result.status == 1
    for line in (
        "~ demo--DGX1_2x8x16 -> demo--DGX1_2x8x4x4",
        "    MICRO_BATCH: 16 -> 4",
        "+ demo--DGX1_8x8x4",
        "- demo--DGX1",
    ):
        assert line in result.err.splitlines()
    assert "estimated GPU-hours: " in result.err
    assert (tmp_path / "ci.yml").read_text() == committed


@pytest.mark.parametrize(
    ("old", "new", "status", "expected"),
    [
        ("\n", "\r\n", 0, "is current"),
        ("# Estimate: ", "# Estimate: 9", 0, "is current"),
        ("#4 DGX1 phase1", "# mine", 1, "-# mine"),
        ("when: manual", "when: [", 1, "cannot be read"),
    ],
)
def test_check_after_an_edit(jobmatrix, tmp_path, old, new, status, expected):
    (tmp_path / "ci.yml").write_bytes(jobmatrix("render", "bert").out.replace(old, new).encode())
    result = jobmatrix("render", "bert", "-o", "ci.yml", "--check")
    assert result.status == status
    assert expected in result.err


@pytest.mark.parametrize("style", ["anchors", "extends"])
def test_parts_of_a_spec_can_be_included_side_by_side(jobmatrix, style):
    """GitLab merges the files' templates by name, and only then applies `extends`."""
    parts = [("--node-type", "DGX1"), ("--node-type", "DGX2"), ("--candidates", "1")]
    files = [yaml.safe_load(jobmatrix("render", "bert", "--style", style, *p).out) for p in parts]
    together = ci_jobs({key: value for file in files for key, value in file.items()})
    assert together == {name: job for file in files for name, job in ci_jobs(file).items()}


@pytest.mark.parametrize("command", ["render", "init"])
def test_a_dash_is_standard_output(jobmatrix, tmp_path, command):
    assert jobmatrix(command, "bert", "-o", "-").out == jobmatrix(command, "bert").out != ""
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "checked"),
    [
        (["-o", "ci/out.yml", "--style", "extends", "--templates", "own"], "out.yml"),
        (["-o", "ci/jobs", "--format", "slurm"], "jobs"),
        (["-o", "ci/jobs", "--format", "slurm"], "jobs/submit.sh"),
    ],
)
def test_check_needs_only_the_file(jobmatrix, write, tmp_path, monkeypatch, flags, checked):
    (tmp_path / ".git").mkdir()
    write("own/pipeline.yml.j2", '{% extends "builtin/pipeline.yml.j2" %}')
    spec = write("it's here/a.yaml", spec_text({"steps": 5}))
    assert jobmatrix("render", spec, "--nodes", "2,4", *flags).status == 0
    monkeypatch.chdir(tmp_path / "ci")
    assert "is current (2 jobs)" in jobmatrix("render", "--check", checked).err
    spec.write_text(spec_text({"steps": 6}))
    result = jobmatrix("render", "--check", checked)
    assert (result.status, "is stale" in result.err) == (1, True)
    assert Path.cwd() == tmp_path / "ci"


@pytest.mark.parametrize(
    ("words", "status", "expected"),
    [
        ("bert; touch ran", 2, "damaged"),
        ("'$(touch ran)'", 2, "$(touch ran)"),
        ("bert --help", 2, "damaged"),
        ("bert 'open", 2, "no header"),
        ("bert --force -o ran", 1, "stale"),
        ("bert --templates", 2, "error"),
    ],
)
def test_a_header_can_neither_run_nor_write_anything(jobmatrix, tmp_path, words, status, expected):
    text = jobmatrix("render", "bert").out.replace("render bert", f"render {words}")
    (tmp_path / "ci.yml").write_text(text)
    result = jobmatrix("render", "--check", "ci.yml")
    assert (result.status, expected in result.err) == (status, True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"ci.yml": text}


def test_check_by_the_header_takes_no_other_flags(jobmatrix):
    jobmatrix("render", "bert", "-o", "ci.yml")
    assert "gives the flags" in jobmatrix("render", "--check", "ci.yml", "--nodes", "4").err


def test_a_generated_file_is_written_again_by_its_header(jobmatrix, write, tmp_path):
    spec = write("a.yaml", spec_text({"steps": 5}))
    for output, flags in (("ci.yml", []), ("jobs", ["--format=slurm"])):
        spec.write_text(spec_text({"steps": 5}))
        jobmatrix("render", spec, "--nodes", "2", "-o", output, *flags)
        spec.write_text(spec_text({"steps": 6}))
        assert jobmatrix("render", "--check", output).status == 1
        assert f"wrote {output} (1 job)" in jobmatrix("render", output).err
        assert jobmatrix("render", "--check", output).status == 0
    assert 'NNODES: "2"' in (tmp_path / "ci.yml").read_text()


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda folder: (folder / "job.py").write_text(""), "changed: .jobmatrix/job.py"),
        (lambda folder: (folder / "job.py").unlink(), "missing: .jobmatrix/job.py"),
        (lambda folder: shutil.copy(folder / "job.py", folder / "old.py"), "no longer generated"),
        (shutil.rmtree, "missing: .jobmatrix, the runner"),
    ],
)
def test_check_covers_the_runner_at_the_repositorys_root(jobmatrix, tmp_path, spoil, said):
    (tmp_path / ".git").mkdir()
    jobmatrix("render", "bert", "--nodes", "1", "-o", "ci/bert.yml")
    spoil(tmp_path / ".jobmatrix")
    result = jobmatrix("render", "--check", "ci/bert.yml")
    assert (result.status, said in result.err) == (1, True)
    jobmatrix("render", "ci/bert.yml")
    assert jobmatrix("render", "--check", "ci/bert.yml").status == 0


def test_a_file_from_standard_output_needs_no_runner(jobmatrix, write, tmp_path):
    write("ci.yml", jobmatrix("render", "bert", "--nodes", "1").out)
    assert jobmatrix("render", "--check", "ci.yml").status == 0
    assert not (tmp_path / ".jobmatrix").exists()


def test_a_forgotten_format_is_caught(jobmatrix, tmp_path):
    (tmp_path / "jobs").mkdir()
    for output, cure in (
        (".github/workflows/a.yml", "--format github"),
        ("jobs", "--format slurm"),
    ):
        result = jobmatrix("render", "gpt2", "-o", output)
        assert (result.status, cure in result.err) == (2, True)
    assert [path.name for path in tmp_path.rglob("*")] == ["jobs"]


def test_another_format_leaves_no_job_of_the_first_in_a_directory(jobmatrix, write, tmp_path):
    cluster = {"image": "i", "volumes": {"a": "/shared"}, "checkpoint_root": "/shared"}
    spec = write("a.yaml", spec_text({"steps": 5}, kubernetes=cluster, launch={"command": "t.py"}))
    for format, job in (("slurm", "demo--DGX1.sbatch"), ("kubernetes", "demo--DGX1.yaml")) * 2:
        assert jobmatrix("render", spec, "--format", format, "-o", "jobs").status == 0
        assert [path.name for path in (tmp_path / "jobs").glob("demo*")] == [job]


def test_a_file_whose_spec_has_moved_says_so(jobmatrix, write, tmp_path):
    jobmatrix("render", write("a.yaml", spec_text()), "-o", "ci.yml")
    (tmp_path / "a.yaml").rename("b.yaml")
    result = jobmatrix("render", "--check", "ci.yml")
    assert (result.status, "ci.yml: error: it was rendered from a.yaml" in result.err) == (2, True)


def test_a_stale_runner_is_not_blamed_on_the_file(jobmatrix, tmp_path):
    jobmatrix("render", "gpt2", "-o", "ci.yml")
    (tmp_path / ".jobmatrix/job.py").unlink()
    assert "their runner in .jobmatrix is stale" in jobmatrix("render", "--check", "ci.yml").err
