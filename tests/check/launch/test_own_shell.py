import pytest

from matrix.check.launch.solution import check_launch
from matrix.run.targets.own_shell import check_ranks, read_script
from tests.specs import solved

PASSED_ON = '--global-batch-size $GBS --micro-batch-size "$MBS" --lr $LR --train-iters $TRAIN_ITERS'


@pytest.fixture
def problems(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def find(script=None, trainer="megatron", training=None, severity="warning", **launch):
        write("run.sh", script or "")
        solution = solved(
            {"steps": 20},
            trainer=trainer,
            training=training or {},
            launch=launch or {"script": "run.sh"},
        )
        return [problem for problem in check_launch(solution) if problem.severity == severity]

    return find


def texts(found):
    return "\n".join(problem.message for problem in found)


def test_a_script_that_passes_everything_on(problems):
    assert problems(f'ARGS="{PASSED_ON.replace(chr(34), "")}"\nsrun python t.py $ARGS --fp16') == []


def test_a_value_of_the_scripts_own_is_reported_where_it_stands(problems):
    [problem] = problems(f"#!/bin/bash\nLR=5e-5\nsrun python t.py {PASSED_ON} --fp16\n")
    assert "the trainer gets LR=5e-5, but demo--DGX1 is solved for lr 1e-3" in problem.message
    assert (problem.location.file[-6:], problem.location.line) == ("run.sh", 2)


def test_a_default_in_the_script_yields_to_the_job(problems):
    assert problems(f"LR=${{LR:-5e-5}}\nsrun python t.py {PASSED_ON} --fp16") == []


def test_a_layout_that_the_spec_never_mentions(problems):
    found = problems(f"srun python t.py {PASSED_ON} --fp16 --context-parallel-size $((1 + 1))")
    assert "solved for cp 1" in texts(found)


def test_the_switch_of_another_precision(problems):
    assert "--bf16, but the job is solved for precision" in texts(
        problems(f"srun python t.py {PASSED_ON} --bf16")
    )


def test_a_value_that_never_reaches_the_trainer(problems):
    training = {"tp": 2, "sharding": "zero1"}
    [problem] = problems(f"srun python t.py {PASSED_ON} --fp16", training=training)
    assert "never passes $TP_SIZE (2) or $SHARDING (zero1) to t.py" in problem.message


def test_nothing_is_called_ignored_where_a_part_cannot_be_read(problems):
    assert problems("source /site/flags.sh\nsrun python t.py --lr $LR $SITE_FLAGS") == []


def test_a_program_may_read_the_variables_itself(problems, write):
    def ignored(program):
        write("t.py", program)
        return texts(problems("srun python t.py", trainer="generic"))

    assert ignored("env['MICRO_BATCH'], env['GRADIENT_STEPS'], env['LR'], env['STEPS']") == ""
    assert "$LR (1e-3)" in ignored("env['MICRO_BATCH'], env['GRADIENT_STEPS']")


def test_a_constant_that_happens_to_agree_gets_a_note(problems):
    flags = "--train_batch_size=$BATCHSIZE --gradient_accumulation_steps=$GRADIENT_STEPS"
    script = f"srun python t.py {flags} --learning_rate=$LR --max_steps="
    assert "hard-codes steps" in texts(problems(f"{script}20", "nvidia-bert", severity="note"))
    assert "solved for steps 20" in texts(problems(f"{script}7038", "nvidia-bert"))


def test_setup_lines_that_change_a_solved_variable(problems):
    [problem] = problems(command="t.py", setup=["export GBS=$((GBS * 2))"])
    assert "gets GBS=512, but demo--DGX1 is solved for global_batch 256" in problem.message
    assert problems(command="t.py", setup=["module load cuda"]) == []


def test_a_wrapper_that_drops_the_flags(problems):
    assert problems('python t.py "$@"', command="bash run.sh") == []
    assert "never passes $GBS (256)" in texts(
        problems("python t.py --lr $LR", command="bash run.sh")
    )


def test_a_command_without_generated_flags_must_pass_the_values_itself(problems):
    assert problems(command=f"t.py {PASSED_ON} --fp16", flags=False) == []
    assert "$MBS" in texts(problems(command="t.py --lr $LR", flags=False))


@pytest.fixture
def ranks(write, tmp_path, monkeypatch):
    """The launcher that a script on 2 nodes of 8 GPUs is taken to have, and what is said of it."""
    monkeypatch.chdir(tmp_path)

    def find(script):
        write("run.sh", f"{script} t.py --lr $LR\n")
        solution = solved(node={"nodes": [2]}, launch={"script": "run.sh"})
        return read_script(solution.spec, solution.jobs).launcher, texts(check_ranks(solution))

    return find


@pytest.mark.parametrize(
    "start", ["$PYTHON -m torch.distributed.run", "./unseen.sh torchrun", "$(which torchrun)"]
)
def test_torchrun_behind_something_else_gets_one_task_a_node(start, ranks):
    assert ranks(f"srun {start} --nnodes 2 --nproc_per_node 8") == ("torchrun", "")


@pytest.mark.parametrize(
    ("start", "said"),
    [
        ("srun torchrun --nnodes 2 --nproc_per_node 4", "gives torchrun 4 as --nproc_per_node"),
        ("srun torchrun --nnodes 1 --nproc_per_node 8", "gives torchrun 1 as --nnodes"),
        ("srun torchrun --standalone --nproc_per_node 8", "gives torchrun no --nnodes"),
        ("srun --ntasks-per-node=4 python", "gives srun 4 as --ntasks-per-node"),
        ("srun accelerate launch --num_processes 8", "gives accelerate 8 as --num_processes"),
    ],
)
def test_a_size_of_the_scripts_own(start, said, ranks):
    assert said in ranks(start)[1]
