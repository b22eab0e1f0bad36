import pytest

from matrix.check.launch.solution import check_launch
from tests.specs import solved


def found(trainer, command, phase=None, nodes=1, training=None, **launch):
    solution = solved(
        phase,
        {"nodes": [nodes]},
        trainer=trainer,
        training=training or {},
        launch={"command": command, **launch},
    )
    return [f"{problem.severity}: {problem.full_message}" for problem in check_launch(solution)]


@pytest.mark.parametrize(
    ("trainer", "flags", "expected"),
    [
        ("generic", "--tp 2", "error: the command has --tp 2, but demo--DGX1 is solved for tp 1"),
        ("generic", "--pp=4", "error: the command has --pp 4"),
        ("generic", "--sharding zero3", "error: the command has --sharding zero3"),
        ("generic", '--tp "$SIZE"', "warning: the command has --tp $SIZE"),
        ("generic", "--lr 5e-4", "warning: the command has --lr 5e-4, but --lr 1e-3 is passed"),
        ("hf", "--learning-rate 1", "warning: the command has --learning-rate 1, but"),
        ("hf", "--fp16", "solved for precision fp32; delete it, or set precision to amp-fp16"),
        ("hf", "--gradient_checkpointing True", "solved for recompute none"),
        ("hf", "--fsdp full_shard", "set sharding to zero3"),
        ("hf", "--tp_size 2", "error: the trainer gets --tp_size 2, which changes dp"),
        ("hf", "--auto_find_batch_size", "which changes the batch"),
        ("megatron", "--use-distributed-optimizer", "solved for sharding ddp"),
        ("megatron", "--recompute-granularity full", "set recompute to full"),
        ("nvidia-bert-tf", "--noamp", "solved for precision amp-fp16"),
        ("nanogpt", "--dtype=float32", "but --dtype float16 is passed after it"),
        ("torchtitan", "--parallelism.tensor-parallel-degree 8", "_degree 1 is passed after it"),
        ("deepspeed", "--deepspeed_config mine.json", "the generated config replaces it"),
        ("torchtitan-0.4", "--module recipes", "error: torchtitan-0.4 needs a recipe"),
    ],
)
def test_a_flag_against_the_solved_job_is_named(trainer, flags, expected):
    [problem] = found(trainer, f"train.py {flags}")
    assert expected in problem


@pytest.mark.parametrize(
    ("trainer", "flags"),
    [
        ("generic", '--tp 1 --lr 0.001 --micro-batch "${MICRO_BATCH}" --steps 7'),
        ("hf", "--fp16 False --gradient_checkpointing=false"),
        ("megatron", "--fp16 --context-parallel-size 1"),
    ],
)
def test_a_flag_that_agrees_is_left_alone(trainer, flags):
    assert found(trainer, f"train.py {flags}") == []


def test_without_generated_flags_the_users_own_must_hold_in_every_job():
    def errors(lr):
        return found("generic", f"train.py --lr {lr}", {"lr": ["1e-4", "2e-4"]}, flags=False)

    assert errors('"$LR"') == []
    assert "solved for lr 1e-4" in errors("2e-4")[0]
    assert "solved for lr 2e-4" in errors("1e-4")[0]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("train.py", ["each would train alone"]),
        ("torchrun --standalone train.py", ["not told of 4 nodes"]),
        ('torchrun --nnodes "$NNODES" train.py', []),
    ],
)
def test_a_launcher_that_cannot_span_the_nodes(command, expected):
    problems = found("hf", command, nodes=4, launcher="single")
    assert all(text in problem for text, problem in zip(expected, problems, strict=True))


def published(trainer, **phase):
    phase = {"seq_len": 128, "steps": 7038, "lr": "6e-3", **phase}
    problems = check_launch(solved(phase, trainer=trainer, launch={"script": "absent.sub"}))
    return [problem.message for problem in problems if problem.severity == "warning"]


def test_what_nvidias_scripts_hard_code_is_said():
    assert published("nvidia-bert") == published("nvidia-bert-2022") == []
    assert published("nvidia-bert", lr="1e-3") == []
    assert "lr 6e-3 in phase 1, not 1e-3" in published("nvidia-bert-2022", lr="1e-3")[0]
    assert "steps 7038 in phase 1, not 20" in published("nvidia-bert", steps=20)[0]
    assert "only phases 1 and 2, not warm" in published("nvidia-bert-tf", name="warm")[0]


def test_flags_inside_a_variable_are_checked_too():
    [problem] = found("generic", "train.py $MORE", {"variables": {"MORE": "--seed 1 --tp 2"}})
    assert "the command has --tp 2" in problem


def of_model(trainer, flags, model="llama3-8b", phases=({},), **keys):
    phase = {"name": "1", "global_batch": 64, "lr": "1e-4", "seq_len": 2048, "steps": 9}
    solution = solved(
        trainer=trainer,
        model=model,
        node_types={"DGXH100": {"nodes": [2]}},
        phases=[{**phase, "micro_batch": 1, **own} for own in phases],
        launch={"command": f"train.py {flags}"},
        **keys,
    )
    assert solution.jobs
    return [f"{problem.severity}: {problem.full_message}" for problem in check_launch(solution)]


@pytest.mark.parametrize(
    ("trainer", "flags", "expected"),
    [
        (
            "megatron",
            "--num-layers 12",
            "error: the command has --num-layers 12, but llama3-8b has 32",
        ),
        ("megatron", "--num-query-groups 4", "error"),
        ("megatron", "--max-position-embeddings 1024", "but seq_len is 2,048"),
        ("megatron", "--num-experts 8", "error: the command has --num-experts 8, which the spec"),
        ("megatron", "--expert-model-parallel-size 4", "is solved for ep 1"),
        ("megatron", "--context-parallel-size 2", "is solved for cp 1"),
        ("megatron", "--num-layers-per-virtual-pipeline-stage 2", "is solved for vpp 1"),
        ("megatron", "--fp8-format hybrid", "changes the precision"),
        ("megatron", "--rampup-batch-size 16 16 1000", "is ignored from 0.18"),
        ("nemo", "model.context_parallel_size=2", "model.context_parallel_size=1 is passed after"),
        ("nemo", "--recipe llama3_70b_pretrain_32gpu_h100_bf16_config", "names another model"),
        ("torchtitan", "--job.config_file configs/llama3_70b.toml", "names another model"),
        ("torchtitan", "--job.config_file configs/qwen3_8b.toml", "names another model"),
        ("torchtitan", "--job.config_file llama3_8b.toml --model.flavor 405B", "flavor 405B"),
        ("torchtitan-0.4", "--module m --config llama3_debugmodel", "names another model"),
    ],
)
def test_a_flag_against_the_model_or_a_new_axis_is_named(trainer, flags, expected):
    [problem] = of_model(trainer, flags)
    assert expected in problem


@pytest.mark.parametrize(
    ("trainer", "flags", "model"),
    [
        ("megatron", "--group-query-attention --num-query-groups 32", "llama2-7b"),
        ("megatron", "--hidden-size 4096 --hidden-dropout 0.1 --rotary-base 1", "llama3-8b"),
        ("torchtitan", "--job.config_file runs/llama3_1_8b_16k.toml", "llama3-8b"),
        ("nemo", "--model qwen3_30b_a3b", "qwen3-30b-a3b"),
        ("nemo", "--recipe mixtral_8x7b_pretrain_config", "mixtral-8x7b"),
    ],
)
def test_a_flag_that_agrees_with_the_model_is_left_alone(trainer, flags, model):
    assert of_model(trainer, flags, model) == []


def test_a_config_s_own_decay_length_does_not_survive(write):
    config = write("own.toml", "[lr_scheduler]\ntotal_steps = 7_777\n")
    [error] = of_model("torchtitan", f"--job.config_file {config}")
    assert error.startswith("error")
    assert "decay at step 7,777" in error
    assert not of_model("torchtitan", f"--job.config_file {config} --lr_scheduler.total_steps 7777")


def test_a_config_that_is_there_is_judged_by_its_flavor(write):
    config = write("llama3_8b.toml", '[model]\nname = "llama3"\nflavor = "70B"\n')
    assert "names another model" in of_model("torchtitan", f"--job.config_file {config}")[0]


@pytest.mark.parametrize(
    ("trainer", "flags", "keys", "expected"),
    [
        ("hf", "", {"model": ["gpt2", "gpt2-medium"]}, "model is swept"),
        ("hf", '--arch "$JOBMATRIX_MODEL"', {"model": ["gpt2", "gpt2-medium"]}, None),
        ("megatron", "", {"model": ["gpt2", "gpt2-medium"]}, None),
        ("megatron", "--num-layers 12", {"model": ["gpt2", "gpt2-medium"]}, "gpt2-medium has 24"),
        ("megatron", "", {"training": {"optimizer": ["adam", "muon"]}}, None),
        ("megatron", "", {"training": {"optimizer": ["adam", "adamw"]}}, "optimizer is swept"),
    ],
)
def test_a_swept_key_must_reach_the_trainer(trainer, flags, keys, expected):
    problems = of_model(trainer, flags, phases=[{"seq_len": 512}], **keys)
    assert [expected in problem for problem in problems] == [True] * bool(expected)
