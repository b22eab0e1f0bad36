"""Ways of writing a job that public repositories use, each with the batch that it really runs."""

import pytest

from matrix.check.validator.validate import validate
from tests.matrices import MEGATRON, check, check_script, only, sbatch

HF = "t.py --per_device_train_batch_size 4 --learning_rate 1e-4"
MLPERF = "export DGXNNODES=16 DGXNGPU=16 LR=4e-3 TRAIN_BATCH_SIZE=32\n"
MATRIX = f"""
.t:
  variables: {{MBS: 4}}
  script: torchrun --nnodes $N --nproc_per_node 8 {HF.replace("4 ", "$MBS ")} --gradient_accumulation_steps $GA
a: {{extends: .t, variables: {{N: 1, GA: 16}}}}
b: {{extends: .t, variables: {{N: 2, GA: 8}}}}
c: {{extends: .t, variables: {{N: 4, GA: 4}}}}
"""  # noqa: E501


@pytest.mark.parametrize(
    ("script", "name", "batch"),
    [
        (f"torchrun --nproc_per_node 8 {HF} --gradient_accumulation 4", "a.sh", 128),
        (f"CUDA_VISIBLE_DEVICES=0 deepspeed --include localhost:0,1 {HF}", "a.sh", 8),
        (
            sbatch(
                "for n in 0 1; do srun -N1 -n1 torchrun --nnodes 2 --node_rank $n"
                f" --nproc_per_node 8 {MEGATRON} & done"
            ),
            "a.sh",
            256,
        ),
        (MLPERF, "config_DGX2_16x16x32.sh", 8192),
        (MLPERF, "config_DGX2.sh", None),  # one GPU's batch, or all of theirs
    ],
)
def test_a_right_script_has_no_error(script, name, batch):
    report = check_script(script, name)
    assert [problem for problem in report.problems if problem.severity != "note"] == []
    assert report.jobs[0].global_batch == batch


def test_a_command_that_is_held_in_a_variable_is_compared_by_its_flags(write, tmp_path):
    for nodes, steps in ((1, 32), (2, 16), (4, 16), (8, 4)):
        command = f"torchrun --nnodes $SLURM_NNODES --nproc_per_node 8 {HF}"
        body = f'export CMD="{command} --gradient_accumulation_steps {steps}"\nsrun bash -c "$CMD"'
        write(f"train_{nodes}nodes.sh", sbatch(body, f"--nodes={nodes} --gres=gpu:8"))
    assert "2,048" in only(validate(tmp_path), "global-batch").message


def test_a_server_s_model_in_a_file_name_is_no_node_count():
    script = "export DGXNNODES=1 DGXNGPU=8 BATCHSIZE=48 GRADIENT_STEPS=1 LR=1e-3"
    assert check_script(script, "config_ESC_N8.sh").problems == ()


def test_copies_of_a_job_have_one_vote():
    only(check(MATRIX + "d: {extends: .t, parallel: 2, variables: {N: 8, GA: 4}}"), "global-batch")


def test_a_file_that_is_not_read_makes_no_variable_missing():
    job = "d: {extends: .t, before_script: [. ./env.sh], variables: {N: 8, GA: 2}}"
    assert {problem.severity for problem in check(MATRIX + job).problems} == {"note"}


@pytest.mark.parametrize(("stray", "name"), [("\xa0", "a no-break space"), ("\r", "a lone CR")])
def test_a_stray_character_is_named(stray, name):
    report = check_script(f"torchrun{stray}--nproc_per_node 8 {HF}  # a\xa0comment\n", "a.sh")
    assert any(name in problem.message for problem in report.problems)


def test_sbatchs_options_name_the_gpu():
    script = sbatch(f"srun torchrun --nnodes 1 {MEGATRON} --bf16", "--nodes=1 --gres=gpu:v100:8")
    assert "has no bf16" in only(check_script(script), "precision").message
