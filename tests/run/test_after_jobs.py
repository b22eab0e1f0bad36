"""A phase on other nodes with other args, and the jobs after it, on this machine."""

import shlex
import sys
from pathlib import Path

import pytest
import yaml

from matrix.cli.submit import runner_jobs
from tests.specs import ci_jobs, solved, spec_text

TRAINER = """
    import os, sys
    from pathlib import Path

    flags = dict(zip(sys.argv[1::2], sys.argv[2::2]))
    if os.environ["RANK"] == "0":
        steps = flags["--steps"]
        print(f"jobmatrix: step={steps} step_s=1 loss=1")
        what = [os.environ["WORLD_SIZE"], flags["--lr-decay"], flags["--data"]]
        Path(os.environ["CHECKPOINT_DIR"], f"{steps}.saved").write_text(" ".join(what))
"""
# It waits for the next phase's checkpoint, so it ends only if that phase does not wait for it.
EVALUATION = """
    for _ in $(seq 600); do test -e "$CHECKPOINT_DIR/6.saved" && break; sleep 0.1; done
    cp "$CHECKPOINT_DIR/6.saved" "seen-by-$PHASE"
    cp "$CHECKPOINT_DIR/$JOBMATRIX_STEP.saved" "evaluated-$PHASE"
    echo "$PHASE" >>evaluations
    test ! -e "break-$PHASE"
"""
AFTER = [{"name": "eval", "command": "bash evaluate.sh"}]


@pytest.fixture
def spec(write, tmp_path):
    write("train.py", TRAINER)
    write("evaluate.sh", EVALUATION)
    shared = {"global_batch": 8, "micro_batch": 2, "lr": "1e-3", "after": AFTER}
    anneal = {"schedule": {"decay": "linear"}, "args": "--data books", "nodes": 1}
    text = spec_text(
        node_types={"box": {"gpu": "t4", "gpus": 1, "nodes": [2]}},
        schedule={"warmup_steps": 1, "decay": "constant"},
        phases=[
            {"name": "main", "steps": 4, **shared},
            {"name": "anneal", "steps": 2, "continues": True, **shared, **anneal},
        ],
        launch={
            "command": f"{shlex.quote(sys.executable)} train.py --data web",
            "launcher": "srun",
            "progress": "ls \"$CHECKPOINT_DIR\" | sed -n 's/.saved$//p' | sort -n | tail -n 1",
        },
        local={"gpu_request": "none", "checkpoint_root": str(tmp_path / "runs")},
    )
    return write("spec.yaml", text)


def test_a_failed_evaluation_shows_holds_up_nothing_and_is_all_that_a_resume_repeats(
    jobmatrix, spec
):
    Path("break-main").touch()
    result = jobmatrix("submit", spec, "--on", "local", "--wait")
    assert result.status == 1, result.out + result.err
    assert Path("evaluated-main").read_text() == "2 constant web"
    assert Path("seen-by-main").read_text() == "1 linear books"
    assert Path("evaluated-anneal").read_text() == "1 linear books"

    [submission] = Path("runs/demo").absolute().iterdir()
    report = jobmatrix("report", submission / "logs", "--spec", spec, "--format", "json")
    statuses = [job["status"] for job in report.json["jobs"]]
    assert (report.status, statuses) == (1, ["completed", "completed", "failed", "completed"])
    assert [problem["job"] for problem in report.json["problems"]] == ["demo--box_2x1x2x2--eval"]

    Path("break-main").unlink()
    result = jobmatrix("submit", spec, "--resume", submission, "--wait")
    assert result.status == 0, result.out + result.err
    assert sorted(Path("evaluations").read_text().split()) == ["anneal", "main", "main"]
    assert jobmatrix("report", submission / "logs", "--spec", spec, "--record").status == 0


def test_a_run_that_moves_takes_its_own_sized_phase_and_its_after_jobs_along(jobmatrix, spec):
    Path("evaluate.sh").write_text('cp "$CHECKPOINT_DIR/$JOBMATRIX_STEP.saved" "evaluated-$PHASE"')
    assert jobmatrix("submit", spec, "--on=local", "--phase=main", "--wait").status == 0
    [submission] = Path("runs/demo").absolute().iterdir()
    result = jobmatrix("submit", spec, "--resume", submission, "--nodes=4", "--wait")
    assert result.status == 0, result.out + result.err
    assert [path.name for path in submission.glob("box_*")] == ["box_2"]
    assert Path("evaluated-main").read_text() == "2 constant web"
    assert Path("evaluated-anneal").read_text() == "1 linear books"


@pytest.mark.parametrize(
    ("gpus", "asked"),
    [
        (0, "--no-requeue --nodes=1 --ntasks-per-node=1"),
        (2, "--no-requeue --nodes=1 --ntasks-per-node=1 --gpus-per-node=2"),
        (16, "--no-requeue --exclusive --mem=0 --nodes=2 --ntasks-per-node=1 --gpus-per-node=8"),
    ],
)
def test_slurm_is_asked_for_the_after_jobs_own_size(jobmatrix, write, gpus, asked):
    phase = {"steps": 9, "after": [{"name": "eval", "command": "e.py", "gpus": gpus}]}
    top = {"slurm": {"restarts": 2}, "launch": {"script": "run.sub", "progress": "echo 0"}}
    _, after = runner_jobs(solved(phase, {"nodes": [4]}, **top))
    directives = [line.split()[1] for line in after.script.splitlines() if "#SBATCH" in line]
    assert " ".join(directives[1:]) == asked

    pipeline = jobmatrix("render", write("a.yaml", spec_text(phase, {"nodes": [4]}, **top))).out
    job = ci_jobs(yaml.safe_load(pipeline))[after.name]
    assert job["variables"]["JOBMATRIX_OPTIONS"] == asked
    assert [need["job"] for need in job["needs"]] == [after.needs]


def test_an_after_job_gets_the_trainers_variables_that_its_command_names():
    after = [{"name": "eval", "command": 'e.py --length "$SEQ_LEN"'}]
    phase = {"seq_len": 64, "after": after}
    _, job = runner_jobs(solved(phase, launch={"command": "t.py"}, variables={"MIN_LR": "1"}))
    assert [job.variables.get(name) for name in ("SEQ_LEN", "MIN_LR", "LR")] == ["64", "1", None]


@pytest.mark.parametrize(
    ("command", "is_needed"), [('evaluate.py "$CHECKPOINT_DIR"', True), ("notify.sh", False)]
)
def test_a_phase_saves_the_checkpoint_that_its_after_job_reads(command, is_needed):
    phase = {"steps": 9, "after": [{"name": "eval", "command": command}]}
    training, _ = runner_jobs(solved(phase, trainer="hf", launch={"command": "train.py"}))
    assert "--output_dir $CHECKPOINT_DIR" in " ".join(training.plan.flags)
    assert training.plan.is_continued == is_needed
