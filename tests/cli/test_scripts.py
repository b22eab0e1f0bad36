"""`render --format slurm`, and what submit.sh does without Slurm."""

import os
import re
import shutil
import subprocess

import pytest

from tests.run.targets.scripts import bash
from tests.specs import spec_text

FIRST, SECOND = "bert--DGX1", "bert--DGX1_1x8x4x1024"


@pytest.fixture
def render(jobmatrix, write):
    write("run.sub", "#!/bin/bash\nsrun python train.py\n")

    def run(*flags, nodes="1"):
        selection = ("--node-type", "DGX1", "--nodes", nodes)
        return jobmatrix("render", "bert", "--format", "slurm", "-o", "jobs", *selection, *flags)

    return run


@pytest.fixture
def jobs(tmp_path):
    return tmp_path / "jobs"


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def submit(jobs, *arguments):
    command = ["jobs/submit.sh", "--dry-run", *arguments]
    home = {"HOME": str(jobs.parent), "PATH": os.environ["PATH"]}
    return subprocess.run(command, env=home, capture_output=True, text=True, timeout=60)


def test_it_writes_the_same_bytes_each_time(render, jobs):
    assert render().err == "wrote jobs (2 jobs)\n"
    before = contents(jobs)
    assert before.keys() == {f"{FIRST}.sbatch", f"{SECOND}.sbatch", "submit.sh"}
    assert render().err == "unchanged: jobs (2 jobs)\n"
    assert render("--check").status == 0
    assert contents(jobs) == before


def test_it_removes_its_own_stale_scripts_and_no_others(render, jobs):
    render(nodes="1,4")
    stale = jobs / "bert--DGX1_4x8x16x128.sbatch"
    shutil.copy(stale, jobs / "my-copy.sbatch")
    (jobs / "mine.sbatch").write_bytes(b"\xff\x00")
    before = contents(jobs)

    result = render("--check")
    assert (result.status, contents(jobs)) == (1, before)
    assert f"no longer generated: {stale.name}\n" in result.err
    assert "changed: submit.sh\n" in result.err
    assert re.search(r"estimated GPU-hours: [\d,]+ -> [\d,]+ \(-", result.err)

    assert f"removed jobs/{stale.name}\n" in render().err
    assert before.keys() - contents(jobs).keys() == {stale.name, "bert--DGX1_4x8x4x256.sbatch"}


def test_one_hand_written_file_in_the_way_stops_everything(render, jobs, write):
    write("jobs/submit.sh", "mine")
    result = render()
    assert (result.status, contents(jobs)) == (2, {"submit.sh": b"mine"})
    assert "--force" in result.err
    assert render("--force").status == 0
    assert FIRST in (jobs / "submit.sh").read_text()


def test_it_needs_a_directory(render, jobmatrix, write):
    assert "add -o DIR" in jobmatrix("render", "bert", "--format", "slurm").err
    assert "the directory is missing" in render("--check").err
    write("jobs", "a file")
    assert "Not a directory" in render().err


def test_scripts_take_no_templates(render, write):
    write("own/pipeline.yml.j2", "")
    result = render("--templates", "own")
    assert (result.status, "--format slurm has no templates" in result.err) == (2, True)


def test_a_dry_run_shows_the_chain_and_creates_nothing(render, jobs):
    render(nodes="1,4")
    first, second = submit(jobs, FIRST).stdout.splitlines()
    assert first.endswith(f".log --open-mode=append jobs/{FIRST}.sbatch")
    assert second.endswith(f"afterok:<{FIRST}>' --kill-on-invalid-dep=yes jobs/{SECOND}.sbatch")
    assert len(submit(jobs).stdout.splitlines()) == 4
    assert {path.name for path in jobs.parent.iterdir()} == {"jobs", "run.sub"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([SECOND], "add --resume DIR"),
        (["bert--DGX9"], "no job is called bert--DGX9"),
        (["--resume", "nowhere"], "nowhere"),
        (["--dryrun"], "unrecognized arguments: --dryrun"),
    ],
)
def test_submit_refuses_a_mistake(render, jobs, arguments, message):
    render()
    result = submit(jobs, *arguments)
    assert (result.returncode != 0, result.stdout) == (True, "")
    assert message in result.stderr


def test_a_variable_may_name_one_that_the_spec_lists_later(jobmatrix, write, jobs):
    texts = {"C": "$B/c", "B": "${A}/b", "A": "$A/a"}
    variables = {name: {"value": text, "expand": True} for name, text in texts.items()}
    jobmatrix("render", write("a.yaml", spec_text(variables=variables)), "--format=slurm", "-ojobs")
    exports = re.findall(
        r"^export \w+=.*\n", (jobs / "demo--DGX1.sbatch").read_text(), re.MULTILINE
    )
    assert bash("".join(exports) + 'echo "$C"', {"A": "/x"}) == "/x/a/b/c\n"


LONG_RUNS = """
name: t
model: gpt2
trainer: {trainer}
variables: {{SEED: [1, 2]}}
node_types: {{DGXH100: {{nodes: [1]}}}}
phases:
  - {{name: a, seq_len: 1024, global_batch: 512, lr: 3e-4, steps: 100000}}
  - {{name: b, continues: true, seq_len: 1024, global_batch: 512, lr: 3e-4, steps: [100, 200]}}
slurm: {{max_time: 1h, restarts: auto}}
launch: {{command: t.py {flags}}}
"""


def test_the_scripts_of_a_sweep_that_restarts_validate(jobmatrix, write):
    write("s.yaml", LONG_RUNS.format(trainer="megatron", flags=""))
    jobmatrix("render", "s.yaml", "--format", "slurm", "-o", "j")
    report = jobmatrix("validate", "j", "--spec", "s.yaml", "--format", "json").json
    assert (len(report["jobs"]), report["problems"]) == (6, [])


def test_import_says_that_it_drops_continuing_and_restarts(jobmatrix, write):
    write("s.yaml", LONG_RUNS.format(trainer="megatron", flags=""))
    jobmatrix("render", "s.yaml", "-o", "ci.yml")
    said = jobmatrix("import", "ci.yml").err
    assert "`continues`" in said
    assert "`slurm.restarts`" in said


@pytest.mark.parametrize(
    ("trainer", "flags", "expected"),
    [
        ("megatron", "--save /ck --load /ck", "both save in and load from /ck"),
        ("hf", "--save_steps 50000", "outlasts an attempt of 1h"),
    ],
)
def test_checkpoint_flags_that_spoil_a_long_run(trainer, flags, expected, jobmatrix, write):
    write("s.yaml", LONG_RUNS.format(trainer=trainer, flags=flags))
    assert expected in jobmatrix("render", "s.yaml").err
