import json
import sys

import pytest


@pytest.fixture
def fit(jobmatrix):
    return lambda line: jobmatrix("fit", *line.split())


def test_a_job_that_fits(fit):
    result = fit("gpt2 --gpu titan-v --micro-batch 2 --trainer hf")
    assert (result.status, result.err) == (0, "")
    assert "fits: 8.6 of 11.8 GiB (73%) on the fullest GPU, estimated" in result.out
    assert "largest micro batch that leaves 8% free: 2" in result.out
    assert "█" in result.out
    assert "What would fit" not in result.out


@pytest.mark.parametrize(
    ("line", "stated", "untested"),
    [
        ("llama3-8b --gpu h100", "data-parallel jobs, three estimates in four are within 20%", ""),
        ("llama3-8b --gpu h100 --cp 2", "tp, pp or cp, three estimates in four are within 25%", ""),
        ("mixtral-8x7b --gpu mi355x --ep 8", "within 35%", "AMD's GPUs, so allow 52%"),
        ("llama3-8b --gpu h100 --precision fp8", "within 20%", "fp8 in this trainer, so allow 30%"),
    ],
)
def test_the_range_is_that_of_the_kind_of_job(fit, line, stated, untested):
    text = fit(f"{line} --gpus 8 --trainer megatron").out
    assert stated in text
    assert text.partition("few peaks are published for ")[2].partition("\n")[0] == untested


@pytest.mark.parametrize("vpp", [1, 2, 4])
def test_by_default_a_pipeline_is_full(fit, vpp):
    line = f"llama3-8b --gpu h200 --gpus 8 --trainer megatron --pp 4 --vpp {vpp} --format json"
    assert fit(line).json["total_gib"] == fit(f"{line} --gradient-steps 64").json["total_gib"]


def test_out_of_memory_exits_with_1_and_still_prints_json(fit):
    result = fit("gpt2-medium --gpu titan-v --micro-batch 2 --trainer hf --format json")
    assert (result.status, result.json["verdict"], result.json["basis"]) == (1, "oom", "estimated")
    assert result.json["remedies"][0]["text"] == "recompute full"
    assert sum(result.json["parts"].values()) == pytest.approx(result.json["total_gib"], abs=0.02)


def test_a_tight_job_exits_with_0_and_gets_remedies(fit):
    result = fit("gpt2 --gpu titan-v --memory-mib 9000 --micro-batch 2")
    assert result.status == 0
    assert "tight: 8.6 of 8.8 GiB" in result.out
    assert "1. micro batch 1 with 2 gradient steps" in result.out


@pytest.mark.parametrize(
    ("line", "typed"),
    [
        ("googlenet --gpu mi25 --gpus 4 --trainer caffe --global-batch 512", "batch_size: 128"),
        ("googlenet --gpu mi25 --gpus 4 --trainer nvcaffe --global-batch 512", "batch_size: 512"),
        (
            "gpt2 --node-type DGXA100 --trainer nanogpt --global-batch 480 --micro-batch 12",
            "--gradient_accumulation_steps=40",
        ),
        (
            "bert-large --node-type DGX1 --nodes 4 --trainer nvidia-bert --global-batch 32,768",
            "--train_batch_size 1024\n  --gradient_accumulation_steps 256",
        ),
    ],
)
def test_a_global_batch_is_put_in_the_trainers_terms(fit, line, typed):
    result = fit(line)
    assert result.status == 0
    assert f"  {typed}\n" in result.out


def test_a_shape_given_by_flags_equals_the_catalogs(fit):
    job = "--gpu h100 --gpus 64 --trainer megatron --tp 8 --pp 4 --seq-len 8192 --format json"
    shape = "--layers 80 --hidden 8192 --heads 64 --kv-heads 8 --ffn 28672 --vocab 128256"
    named = fit(f"llama3-70b {job}").json
    assert fit(f"llama {shape} {job}").json == fit(f"--family llama {shape} {job}").json == named
    assert (named["gradient_steps"], named["global_batch"]) == (4, 8)


def test_defaults_bend_to_the_card(fit):
    training = fit("gpt2 --gpu v100 --trainer megatron --format json").json["training"]
    assert (training["precision"], training["attention"]) == ("mixed-fp16", "eager")


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        ("gpt2 --gpu a100 --trainer nanogpt --recompute full", "not known to offer recompute"),
        ("gpt2 --gpu a100 --gpus 2 --trainer hf --tp 2", "hf has no tp"),
        ("xlnet-base --gpu a100 --trainer xlnet --micro-batch 1", "bi_data"),
    ],
)
def test_what_the_trainer_lacks_is_estimated_with_a_warning(fit, line, warning):
    result = fit(line)
    assert result.status == 0
    assert warning in result.err


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("--gpu a100", 2, "MODEL is missing"),
        ("gpt2", 2, "--gpu is missing"),
        ("gpt2 --gpu titan-w", 2, 'did you mean "titan-v"'),
        ("gpt2 --gpu v100 --precision amp-bf16", 2, "has no bf16"),
        ("gpt2 --gpu a100 --precision bf16", 2, "Choose from fp32"),
        ("gpt2 --gpu a100 --runtime jax", 2, "unknown runtime"),
        ("gpt2 --gpu a100 --micro-batch 0", 2, "--micro-batch"),
        ("gpt2 --gpu a100 --gpus 1e18", 2, "over the limit"),
        ("gpt2 --gpu a100 --gpus 2 --tp 4", 2, "does not divide 2 GPUs"),
        ("gpt2 --gpu a100 --gpus 9 --nodes 2", 2, "cannot be shared"),
        ("gpt2 --gpu a100 --micro-batch 1e9 --gradient-steps 1e9", 2, "over the limit"),
        ("xlnet-base --gpu a100 --attention flash", 2, "no flash kernel"),
        ("resnet-50 --gpu a100 --trace", 2, "no Hugging Face config"),
        ("gpt2 --gpu a100 --gpus 2 --tp 2 --trace", 2, "cannot follow tp"),
        ("gpt2 --gpu a100 --gpus 8 --global-batch 100", 1, "use global batch 96 or 104"),
        ("gpt2 --gpu a100 --global-batch 6 --micro-batch 4", 1, "3 with 2 gradient steps"),
        ("gpt2 --gpu a100 --global-batch 6 --gradient-steps 4", 1, "into 4 gradient steps"),
        ("xlnet-large --gpu 2080-ti --gpus 4 --trainer xlnet --global-batch 4", 1, "bi_data"),
    ],
)
def test_bad_input_names_the_cause(fit, line, status, message):
    result = fit(line)
    assert (result.status, result.out) == (status, "")
    assert message in result.err


def test_a_file_name_cannot_command_the_terminal(jobmatrix, write):
    config = {"model_type": "gpt2", "n_layer": 2, "n_embd": 64, "n_head": 2}
    result = jobmatrix("fit", write("\x1b[2J.json", json.dumps(config)), "--gpu", "t4")
    assert result.status == 0
    assert "\x1b" not in result.out


def test_a_trace_without_its_extra_says_what_to_install(fit, monkeypatch):
    monkeypatch.setitem(sys.modules, "matrix.plan.estimate.tracer", None)
    result = fit("gpt2 --gpu a100 --trace")
    assert result.status == 2
    assert '".[trace]"' in result.err


@pytest.mark.parametrize(
    ("flags", "refused", "offered"),
    [
        ("--trainer xlnet", 2, [8]),
        ("--trainer xlnet", 12, [8, 16]),
        ("--micro-batch 3", 18, [12, 24]),
        ("--micro-batch 3 --gradient-steps 2", 50, [24]),
    ],
)
def test_the_global_batches_that_it_offers_are_accepted(fit, flags, refused, offered):
    line = f"xlnet-base --gpu a100 --gpus 4 {flags} --global-batch"
    assert f"use global batch {' or '.join(map(str, offered))}" in fit(f"{line} {refused}").err
    assert {fit(f"{line} {batch}").status for batch in offered} == {0}


def test_a_hub_name_gets_its_cure(fit):
    result = fit("meta-llama/Llama-3.1-8B --gpu a100")
    assert result.status == 2
    assert "download its config.json" in result.err
