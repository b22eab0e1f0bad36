import pytest

from matrix.check.launch.solution import check_launch
from tests.specs import solved

PHASE = {
    "name": "a",
    "global_batch": 64,
    "lr": "1e-4",
    "seq_len": 512,
    "steps": 9,
    "micro_batch": 1,
}
START = "srun python t.py --global-batch-size $GBS --micro-batch-size $MBS --lr $LR --fp16"
START += " --train-iters $TRAIN_ITERS --seq-length $SEQ_LEN"
SHARED = '--save "$CHECKPOINT_DIR" --load "$CHECKPOINT_DIR"'


@pytest.fixture(params=["command", "script"])
def said(request, write, tmp_path, monkeypatch):
    """What render says when Megatron gets these flags, from the command or from a script."""
    monkeypatch.chdir(tmp_path)

    def check(flags, phases=({},), nodes=(1,), **keys):
        write("run.sh", f"{START} {flags}\n")
        launch = (
            {"command": f"t.py {flags}"} if request.param == "command" else {"script": "run.sh"}
        )
        phases = [{**PHASE, **own} for own in phases]
        solution = solved(
            node={"nodes": [*nodes]}, trainer="megatron", phases=phases, launch=launch, **keys
        )
        return [
            f"{p.severity}: {p.message}" for p in check_launch(solution) if p.severity != "note"
        ]

    return check


@pytest.mark.parametrize(
    "keys",
    [{"nodes": [1, 2]}, {"phases": [{"lr": ["1e-4", "2e-4"]}]}, {"variables": {"SEED": [1, 2]}}],
)
def test_two_runs_that_save_in_and_load_from_one_directory(keys, said):
    [problem] = said("--save /ckpt --load /ckpt/", **keys)
    assert problem.startswith("error")
    assert problem.endswith("both save in and load from /ckpt")
    assert said(SHARED, **keys) == []
    assert said("--save /ckpt/$SLURM_JOB_ID --load /ckpt/$SLURM_JOB_ID", **keys) == []


def test_a_directory_must_tell_every_swept_key_apart(said):
    keys = {"phases": [{"lr": ["1e-4", "2e-4"]}], "variables": {"SEED": [1, 2]}}
    assert said("--save /ckpt/$LR --load /ckpt/$LR", **keys)[0].startswith("error")
    assert said("--save /$SEED/$LR --load /$SEED/$LR", **keys) == []


def test_one_run_may_name_its_directory(said):
    assert said("--save /ckpt --load /ckpt") == []


def test_two_runs_that_only_save_in_one_directory_get_a_warning(said):
    assert said("--save /ckpt", nodes=[1, 2])[0].startswith("warning")


@pytest.mark.parametrize(
    ("directory", "is_shared"),
    [
        ("/runs/a", True),
        ("$SCRATCH/$SEED", True),
        ("/$SEED/$NUM_NODES", False),
        ("$BASE", False),
        ("/$JOBMATRIX_RUN", False),
    ],
)
def test_a_checkpoint_dir_among_the_variables(directory, is_shared, said):
    variables = {
        "SEED": [1, 2],
        "BASE": {"value": "/runs/$CI_JOB_NAME", "expand": True},
        "CHECKPOINT_DIR": {"value": directory, "expand": True},
    }
    problems = said(SHARED, nodes=[1, 2], variables=variables)
    assert [p[:5] for p in problems if "into one CHECKPOINT_DIR" in p] == ["error"] * is_shared


def test_a_later_phase_that_would_load_the_checkpoint_needs_continues(said):
    phases = [{}, {"name": "b"}]
    assert said(SHARED, phases) == [
        "error: phase b would load the checkpoint of phase a, "
        "and megatron would count on from its step 9"
    ]
    assert said(SHARED, [{}, {"name": "b", "continues": True}]) == []
    assert said(f"{SHARED} --finetune", phases) == said("", phases) == []
    assert said(SHARED.replace('DIR"', 'DIR/$PHASE"'), phases) == []


def test_checkpoints_must_lie_where_progress_is_read(said):
    [problem] = said("--save /elsewhere", slurm={"restarts": 3})
    assert problem.startswith("error: the trainer saves in /elsewhere, but progress is read from")
    assert said('--save "${CHECKPOINT_DIR}/" --save-interval 7', slurm={"restarts": 3}) == []
    assert said("--save /elsewhere") == []


def test_a_mount_may_give_each_run_its_own_directory(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    start = START.replace("srun", "srun --container-mounts=$CHECKPOINT_DIR:/ckpt")
    write("run.sh", f"{start} --save /ckpt --load /ckpt\n")
    keys = {"trainer": "megatron", "launch": {"script": "run.sh"}, "slurm": {"restarts": 1}}
    assert check_launch(solved(node={"nodes": [1, 2]}, phases=[PHASE], **keys)) == []


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--lr-warmup-iters 2", None),
        ("--lr-warmup-fraction 0.01 --lr-decay-style constant", None),
        ("--lr-decay-iters 18", None),
        ("--lr-decay-iters 9 --min-lr 1e-5", None),
        ("--lr-warmup-fraction 0.01", ("warning", "starts far below its learning rate of 1e-5")),
        ("--lr-decay-iters 9", ("error", "trains at the lowest learning rate")),
        ("--min-lr 2e-5", ("error", "refuses --min-lr 2e-5 above the learning rate of 1e-5")),
        ("--lr-warmup-iters 9", ("error", "outlasts the decay")),
        ("--finetune", ("error", "loads as step 0")),
    ],
)
def test_a_schedule_that_goes_against_a_continuing_phase(flags, expected, said):
    problems = said(flags, [{}, {"name": "b", "lr": "1e-5", "continues": True}])
    if expected:
        [problem] = problems
        assert problem.startswith(expected[0])
        assert expected[1] in problem
    else:
        assert problems == []
