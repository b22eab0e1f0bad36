"""How many checkpoints a run keeps, how large they are, and which it starts from."""

import shutil

import pytest

from matrix.run.runner.protect import protect
from tests.run.targets.scripts import started
from tests.specs import messages, solved, spec_text
from tests.trainers.helpers import added_flags
from tests.trainers.recipes import LATER, MAIN

PHASES = [{**MAIN, "steps": 10_500}, {**LATER, "steps": 2000}]


def keeping(trainer, keep, phases=PHASES):
    launch = {"command": "run_clm.py"} | ({"keep_checkpoints": keep} if keep else {})
    return solved(trainer=trainer, phases=phases, launch=launch)


@pytest.mark.parametrize(
    ("trainer", "keep", "flag", "value", "kept"),
    [
        ("megatron", None, "--save-retain-interval", None, [11, 3]),
        ("megatron", 3, "--save-retain-interval", "6000", [3, 3]),
        ("megatron", 1, "--save-retain-interval", "11000", [1, 1]),
        ("nemo", 3, "checkpoint.save_retain_interval", "6000", [3, 3]),
        ("hf", 2, "--save_total_limit", "2", [2, 2]),
        ("torchtitan", None, "--checkpoint.keep_latest_k", "0", [11, 3]),
        ("torchtitan", 1, "--checkpoint.keep_latest_k", "2", [2, 2]),
    ],
)
def test_each_trainers_own_retention(trainer, keep, flag, value, kept):
    solution = keeping(trainer, keep)
    assert added_flags(solution, solution.jobs[0]).get(flag) == value
    assert [job.checkpoints_kept for job in solution] == kept


def test_a_trainer_that_cannot_be_told_gets_a_warning():
    (warning,) = messages(keeping("deepspeed", 2, PHASES[:1]), "warning")
    assert "only as $JOBMATRIX_KEEP_CHECKPOINTS" in warning


@pytest.mark.parametrize(
    ("trainer", "folder"),
    [
        ("megatron", "iter_0010500"),
        ("hf", "checkpoint-10500"),
        ("torchtitan", "checkpoint/step-10500"),
    ],
)
def test_a_phases_last_checkpoint_outlives_the_next_phases_retention(
    trainer, folder, write, tmp_path
):
    weights = write(f"run/{folder}/weights", "trained")
    for _attempt in range(2):
        started(keeping(trainer, 2), CHECKPOINT_DIR=str(tmp_path / "run"))
        shutil.rmtree(weights.parent, ignore_errors=True)  # as these trainers delete
        assert weights.read_text() == "trained"


def test_an_attempt_that_ended_before_it_made_the_link_is_made_good(write, tmp_path):
    write("kept/iter_7/weights", "trained")
    protect(tmp_path, "iter_7")
    assert (tmp_path / "iter_7/weights").read_text() == "trained"


def test_every_hugging_face_phase_gets_the_runs_shortest_save_interval():
    keys = {"model": "gpt2", "slurm": {"max_time": "4h", "restarts": "auto"}, "trainer": "hf"}
    slow = {**LATER, "global_batch": 4096, "steps": 50}
    (alone,) = solved(phases=[{**slow, "continues": False}], **keys)
    (fast,) = solved(phases=PHASES[:1], **keys)
    assert alone.save_steps < fast.save_steps
    assert {job.save_steps for job in solved(phases=[PHASES[0], slow], **keys)} == {
        alone.save_steps
    }


def test_plan_shows_a_checkpoints_size_and_the_runs_total(jobmatrix, write):
    launch = {"command": "t.py", "keep_checkpoints": 3}
    spec = write(
        "s.yaml", spec_text(model="gpt2", trainer="megatron", phases=PHASES, launch=launch)
    )
    # 124M parameters x 14 bytes: half-precision weights, their fp32 copy and Adam's two moments.
    job = jobmatrix("plan", spec, "--format", "json").json["jobs"][0]
    assert job["checkpoint_gib"] == pytest.approx(1.62, abs=0.01)
    assert (
        "takes 1.62 GiB. A run keeps up to 6, which take 9.74 GiB." in jobmatrix("plan", spec).out
    )


@pytest.mark.parametrize(
    ("trainer", "flag"),
    [
        ("megatron", "--pretrained-checkpoint"),
        ("nemo", "checkpoint.pretrained_checkpoint"),
        ("hf", "--model_name_or_path"),
        ("torchtitan", "--checkpoint.initial_load_path"),
    ],
)
def test_only_the_first_phase_starts_from_given_weights(trainer, flag):
    solution = keeping(trainer, None, [{**PHASES[0], "init_from": "/my $weights"}, PHASES[1]])
    assert [added_flags(solution, job).get(flag) for job in solution] == ["/my $weights", None]
