import pytest

from matrix.check.launch.solution import check_launch
from tests.specs import solved

PASSED_ON = '--global-batch-size $GBS --micro-batch-size "$MBS" --lr $LR --train-iters $TRAIN_ITERS'


@pytest.fixture
def problems(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def find(script=None, trainer="megatron", training=None, severity=None, **launch):
        write("run.sh", script or "")
        solution = solved(
            {"steps": 20},
            trainer=trainer,
            training=training or {},
            launch=launch or {"script": "run.sh"},
        )
        wanted = [severity] if severity else ["error", "warning"]
        return [problem for problem in check_launch(solution) if problem.severity in wanted]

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


HF = "srun torchrun --nproc_per_node 8 t.py --learning_rate $LEARNING_RATE --max_steps $MAX_STEPS"
HF += " --per_device_train_batch_size $PER_DEVICE_TRAIN_BATCH_SIZE"


@pytest.mark.parametrize(
    ("script", "trainer", "severity", "message"),
    [
        (f"srun python t.py {PASSED_ON} --global-batch-size 128", "megatron", "error", "size 128"),
        (f"srun python t.py {PASSED_ON} --train-iters 9", "megatron", "error", "for steps 20"),
        (HF, "hf", "error", "never passes $GRADIENT_ACCUMULATION_STEPS (2)"),
        (f"{HF} --gradient_accumulation_steps 1", "hf", "error", "for gradient_steps 2"),
        # Words that are not known may give the flag again.
        (f"{HF} --gradient_accumulation_steps 1 $MORE", "hf", "warning", "for gradient_steps 2"),
        # The first command may only be a short trial.
        (
            f"srun python t.py {PASSED_ON} --train-iters 2\nsrun python t.py {PASSED_ON}",
            "megatron",
            "warning",
            "for steps 20",
        ),
    ],
)
def test_a_hard_coded_or_dropped_setting_is_an_error_where_it_is_certain(
    script, trainer, severity, message, problems
):
    training = {"precision": "fp32"}
    [problem] = problems(script, trainer, training)
    assert (problem.severity, message in problem.message) == (severity, True), problem


def test_a_program_that_is_given_nothing_may_import_what_reads_the_variables(problems, write):
    write("t.py", "from settings import config")
    assert [p.severity for p in problems("srun python t.py", "generic")] == ["warning"]


def test_bf16_in_a_job_that_the_spec_gives_fp16(problems):
    script, training = f"srun python t.py {PASSED_ON} --bf16", {"precision": "mixed-fp16"}
    assert "--bf16" in texts(problems(script, training=training, severity="error"))
