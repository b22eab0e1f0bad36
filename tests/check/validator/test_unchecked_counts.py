"""What could not be checked is counted, and is explained only for a file that was named."""

import pytest

from tests.matrices import MEGATRON, check_script, only

TRAIN = "t.py --per_device_train_batch_size 4 --learning_rate 1e-4"
MISSING = f"torchrun --nproc_per_node 8 {TRAIN} --deepspeed absent.json\n"


@pytest.mark.parametrize("arguments", [["."], ["--changed", "a.sh", "b.yaml"]])
def test_found_files_get_one_line(jobmatrix, write, arguments):
    write("a.sh", f"python {TRAIN}\n")
    write("b.yaml", "a: {{ value }\n")
    write("c.json", "[1, 2]\n")
    result = jobmatrix("validate", "--strict", *arguments)
    assert (result.status, result.out) == (0, "")
    assert "not checked: the batch of 1 job and 1 unreadable file" in result.err


def test_a_named_file_gets_a_warning(jobmatrix, write):
    write("a.sh", f"python {TRAIN}\n")
    assert jobmatrix("validate", "--strict", "a.sh").status == 1


def test_a_missing_config_is_not_checked(jobmatrix, write):
    write("a.sh", MISSING)
    named = jobmatrix("validate", "--strict", "a.sh")
    assert named.status == 1
    assert '"absent.json" is not checked' in named.out
    assert "1 missing config" in jobmatrix("validate", ".").err


def test_a_model_s_config_holds_no_batch():
    assert check_script(MISSING.replace("--deepspeed", "--model_config"), "a.sh").problems == ()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.sh", "export CUDA_VISIBLE_DEVICES=0\ntorchrun --nproc_per_node 8 -m pytest tests\n"),
        ("a.sh", "torchrun --nproc_per_node 8 generate.py --micro-batch-size 1 --tp 3\n"),
        ("a.yaml", "MODE: inference\nMODEL_ARGS: {--micro-batch-size: 1, --num-experts: 3}\n"),
    ],
)
def test_tests_and_inference_are_not_training(jobmatrix, write, name, text):
    write(name, text)
    for path in (name, "."):
        result = jobmatrix("validate", path, "--strict", "--format", "json")
        assert (result.status, result.json["jobs"], result.json["problems"]) == (0, [], [])


@pytest.mark.parametrize(
    ("launcher", "global_batch"),
    [
        ("torchrun --nproc_per_node 8", 32),
        ("torchrun --nnodes 2 --nproc_per_node 8", 64),
        ("torchrun --nnodes $N --nproc_per_node 8", 256),
        ("python", 256),
    ],
)
def test_gpus_fills_in_only_what_is_open(launcher, global_batch):
    assert check_script(f"{launcher} {TRAIN}", "a.sh", gpus=64).jobs[0].global_batch == global_batch


def test_gpus_that_fill_no_whole_nodes_settle_nothing():
    report = check_script(f"torchrun --nnodes $N --nproc_per_node 8 {TRAIN}", "a.sh", gpus=12)
    assert report.jobs[0].global_batch is None
    only(report, "unchecked", "note")


def test_a_hook_gives_no_warning_that_rests_on_a_default(jobmatrix, write):
    launcher = "torchrun --nnodes ${NNODES:-1} --nproc_per_node 8"
    write("a.sh", f"{launcher} {MEGATRON} --tensor-model-parallel-size 16\n")
    assert "only by default" in jobmatrix("validate", "a.sh").out
    assert jobmatrix("validate", "--changed", "a.sh").out == ""
