"""Each format of config_formats.yaml gives the batch that its trainer would run."""

import pytest

from matrix.check.validator.validate import validate
from tests.matrices import check_script, only

TORCHTUNE = "model: {_component_: a.b}\nbatch_size: 2\noptimizer: {lr: 2e-5}\n"
FOUNDRY = "train_loader: {name: text}\nglobal_train_batch_size: 256\ndevice_train_microbatch_size: "
LITGPT = "train: {global_batch_size: 512, micro_batch_size: 4}\ndevices: auto\nnum_nodes: 1\n"
PRIMUS = "modules:\n  pre_trainer:\n    framework: any\n    overrides:\n      "
SWIFT = "swift sft --per_device_train_batch_size 2 --learning_rate 1e-5"
VERL = (
    "python3 -m verl.trainer.main_ppo data.train_batch_size=1024 trainer.n_gpus_per_node=8"
    " trainer.nnodes=1 actor_rollout_ref.actor.ppo_mini_batch_size=256"
    " actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=16"
)
MLPERF = "export DGXNNODES=1 DGXNGPU=8 "


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.yaml", TORCHTUNE + "gradient_accumulation_steps: 4", (2, 4, 64)),
        ("a.yaml", TORCHTUNE + "tensor_parallel_dim: 2", (2, 1, 8)),
        ("a.yaml", FOUNDRY + "8", (8, 4, 256)),
        ("a.yaml", FOUNDRY + "64", (None, None, 256)),
        ("a.yaml", FOUNDRY + "auto", (None, None, 256)),
        ("a.yaml", LITGPT, (4, 16, 512)),
        ("a.yaml", PRIMUS + "{micro_batch_size: 2, global_batch_size: 128}", (2, 8, 128)),
        ("a.yaml", PRIMUS + "{micro_batch_size: '${MBS:4}', global_batch_size: 64}", (4, 2, 64)),
        ("a.yaml", PRIMUS + "training: {local_batch_size: 4, seq_len: 8192}", (4, 1, 32)),
        ("a.sh", f"NPROC_PER_NODE=4 {SWIFT} --gradient_accumulation_steps 2", (2, 2, 16)),
        ("a.sh", f"CUDA_VISIBLE_DEVICES=0,1 {SWIFT} --gradient_accumulation_steps 2", (2, 2, 4)),
        ("a.sh", f"NPROC_PER_NODE=4 {SWIFT}", (2, None, None)),
        (
            "a.sh",
            "NPROC_PER_NODE=8 megatron sft --micro_batch_size 4 --global_batch_size 16"
            " --tensor_model_parallel_size 2 --expert_model_parallel_size 8",
            (4, 1, 16),
        ),
        ("a.sh", VERL, (16, 2, 256)),
        ("a.sh", VERL + " actor_rollout_ref.rollout.n=5", (16, 10, 1280)),
        ("a.sh", VERL + " actor_rollout_ref.actor.use_dynamic_bsz=True", (None, None, None)),
        ("config_1x8x2.sh", MLPERF + "MINIBS=2 MBS=1 TP=1 PP=1 CP=2 LR=4e-4", (1, 2, 8)),
        ("config_1x8x56.sh", MLPERF + "EXTRA_PARAMS='--batch-size=56 --lr=3e-3'", (56, 1, 448)),
        ("config_1x8x64.sh", MLPERF + "BATCHSIZE=512 LEARNING_RATE=4e-3", (64, 1, 512)),
    ],
)
def test_the_batch_on_eight_gpus(name, text, expected):
    report = check_script(text + "\n", name, gpus=8)
    [job] = report.to_json()["jobs"]
    assert (job["micro_batch"], job["gradient_steps"], job["global_batch"]) == expected
    assert {problem.rule for problem in report.problems} <= {"unchecked"}


@pytest.mark.parametrize(
    "text",
    [
        "name: small\nsteps: 1000\noptim: {lr: 1.0e-3}\nprofiling: {run: true}\n",
        "train_batch_size: 4\ngradient_accumulation_steps: 3\n",
    ],
)
def test_a_program_s_own_config_gets_one_message(text):
    assert "not read" in only(check_script(text, "a.yaml"), "no-training-job").message


def test_a_script_s_variable_beats_a_config_s_default(write):
    write("a.yaml", PRIMUS + "{micro_batch_size: '${MBS:4}', global_batch_size: 64}\n")
    script = write("a.sh", "MBS=8 torchrun --nproc_per_node 8 main.py --config a.yaml\n")
    assert validate(script).to_json()["jobs"][0]["micro_batch"] == 8
