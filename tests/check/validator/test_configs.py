"""Each format gives micro batch 2 x 4 steps on 16 GPUs, whatever it calls them."""

import json

import pytest

from tests.matrices import check_script, only, sbatch

WITH_TP_2 = {
    "torchtitan.toml": """
        [job]
        [optimizer]
        lr = 3e-4
        [training]
        local_batch_size = 2
        global_batch_size = 64
        [parallelism]
        tensor_parallel_degree = 2
    """,
    "nemo.yaml": """
        trainer: {num_nodes: 2, devices: 8}
        model:
          micro_batch_size: 2
          global_batch_size: 64
          tensor_model_parallel_size: ${trainer.num_nodes}
          optim: {lr: 3e-4}
    """,
    "nanotron.yaml": """
        parallelism: {dp: 8, tp: 2, pp: 1}
        tokens: {micro_batch_size: 2, batch_accumulation_per_replica: 4}
        optimizer: {learning_rate_scheduler: {learning_rate: 3e-4}}
    """,
    "neox.yml": """
        {
          "pipe-parallel-size": 1, "model-parallel-size": 2,  # a comment, and a last comma
          "train_micro_batch_size_per_gpu": 2, "gradient_accumulation_steps": 4,
          "optimizer": {"params": {"lr": 3.0e-4}},
        }
    """,
    "megatron.yaml": """
        MODEL_ARGS:
          --micro-batch-size: 2
          --global-batch-size: 64
          --lr: 3e-4
          --tensor-model-parallel-size: 2
    """,
}
WITHOUT_TP = {
    "olmo.yaml": """
        global_train_batch_size: 128
        device_train_microbatch_size: 2
        optimizer: {learning_rate: 3e-4}
    """,
    "axolotl.yaml": """
        base_model: some/model
        micro_batch_size: 2
        gradient_accumulation_steps: 4
        learning_rate: 3e-4
    """,
    "llamafactory.yaml": """
        per_device_train_batch_size: 2
        gradient_accumulation_steps: 4
        learning_rate: 3e-4
    """,
    "deepspeed.json": """
        {"train_micro_batch_size_per_gpu": 2, "gradient_accumulation_steps": 4,
         "train_batch_size": "auto", "optimizer": {"params": {"lr": 3e-4}}}
    """,
}
LAUNCH = "srun torchrun --nnodes 2 --nproc_per_node 8 train.py"


def numbers(result):
    [job] = result.json["jobs"]
    return job["micro_batch"], job["gradient_steps"], job["global_batch"], float(job["lr"])


@pytest.mark.parametrize("name", WITH_TP_2 | WITHOUT_TP)
def test_a_config_alone(name, jobmatrix, write):
    write(name, (WITH_TP_2 | WITHOUT_TP)[name])
    result = jobmatrix("validate", name, "--gpus", 16, "--format", "json")
    assert result.json["problems"] == []
    assert numbers(result) == (2, 4, 64 if name in WITH_TP_2 else 128, 3e-4)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("torchtitan.toml", "--job.config_file torchtitan.toml --training.local-batch-size 4"),
        ("nemo.yaml", "--config-path . --config-name nemo model.micro_batch_size=4"),
    ],
)
def test_the_command_line_lies_on_top(name, arguments, jobmatrix, write):
    write(name, WITH_TP_2[name])
    write("job.sbatch", sbatch(f"{LAUNCH} {arguments}"))
    assert numbers(jobmatrix("validate", "job.sbatch", "--format", "json")) == (4, 2, 64, 3e-4)


def test_accelerate_s_config_gives_the_ranks(jobmatrix, write):
    write("a.yaml", "distributed_type: MULTI_GPU\nnum_machines: 2\nnum_processes: 16\n")
    write("train.yaml", WITHOUT_TP["llamafactory.yaml"])
    write("job.sh", "accelerate launch --config_file a.yaml train.py train.yaml\n")
    assert numbers(jobmatrix("validate", "job.sh", "--format", "json")) == (2, 4, 128, 3e-4)


ACCELERATE = "distributed_type: DEEPSPEED\nnum_machines: 2\nnum_processes: 16\ndeepspeed_config:\n"
TRAINER = (
    "train.py --per_device_train_batch_size 2 --gradient_accumulation_steps 4 --learning_rate 3e-4"
)


@pytest.fixture(params=["config", "option", "json"])
def launch_with_steps(request, jobmatrix, write):
    """Validates a job of 4 gradient steps, with accelerate's own given in one of three ways."""

    def validate(steps):
        option, line = "", "zero_stage: 2"
        if request.param == "config":
            line = f"gradient_accumulation_steps: {steps}"
        elif request.param == "option":
            option = f"--gradient_accumulation_steps {steps}"
        else:
            line = "deepspeed_config_file: ds.json"
            write("ds.json", json.dumps({"gradient_accumulation_steps": steps}))
        write("a.yaml", f"{ACCELERATE}  {line}\n")
        write("sft.sh", f"accelerate launch --config_file a.yaml {option} {TRAINER}\n")
        return jobmatrix("validate", "sft.sh", "--format", "json")

    return validate


@pytest.mark.parametrize("steps", [4, "auto"])
def test_accelerate_s_steps_may_be_the_trainer_s(launch_with_steps, steps):
    assert numbers(launch_with_steps(steps)) == (2, 4, 128, 3e-4)


def test_accelerate_s_steps_must_not_differ_from_the_trainer_s(launch_with_steps):
    [problem] = launch_with_steps(1).json["problems"]
    assert (problem["rule"], problem["severity"]) == ("conflicting-setting", "error")
    assert "steps is 1, but --gradient_accumulation_steps is 4" in problem["message"]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("channels: [conda-forge]\ndependencies: [python]\n", "a conda environment"),
    ],
)
def test_a_format_that_is_not_read_is_named(text, kind):
    assert kind in only(check_script(text, "file.yml"), "no-training-job").message
