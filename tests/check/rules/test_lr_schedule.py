import pytest

from tests.matrices import check_script, marked, megatron, only


@pytest.mark.parametrize(
    ("flags", "culprit"),
    [
        ("--train-iters 50 --lr-warmup-iters 500", "500"),
        ("--train-iters 50 --lr-warmup-iters 50 --lr-decay-style constant", "50"),
        ("--train-iters 900 --lr-decay-iters 800 --lr-warmup-iters 850", "850"),
        ("--train-samples 4096 --lr-warmup-samples 8192", "8192"),
        ("--train-iters 50 --min-lr 2e-4", "2e-4"),
    ],
)
def test_a_schedule_that_megatron_refuses(flags, culprit):
    assert marked(only(megatron(flags), "lr-schedule")) == culprit


@pytest.mark.parametrize(
    "flags",
    [
        "--train-iters 50 --lr-warmup-iters 500 --lr-decay-iters 9000",
        "--train-iters 50 --lr-warmup-iters 49 --min-lr 0.0001",
        "--train-iters 50 --lr-warmup-iters 500 --lr-decay-iters $DECAY",
        "--train-iters 50 --lr-warmup-iters 500 --skip-train",
        "--epochs 3 --min-lr 2e-4",
    ],
)
def test_a_schedule_that_it_takes_or_that_is_not_megatrons(flags):
    assert [p for p in megatron(flags).problems if p.rule == "lr-schedule"] == []


@pytest.mark.parametrize("rest", ["--train-iters ${STEPS:-50}", "--train-iters 50 $MORE"])
def test_what_the_caller_may_change_is_a_warning(rest):
    problems = megatron(f"--lr-warmup-iters 500 {rest}").problems
    assert [p.severity for p in problems if p.rule == "lr-schedule"] == ["warning"]


def test_megatron_bridges_overrides():
    overrides = (
        "train.global_batch_size=64 train.micro_batch_size=1 "
        "scheduler.lr_warmup_iters=500 scheduler.lr_decay_iters=50"
    )
    report = check_script(f"torchrun --nproc_per_node 8 run_recipe.py {overrides}\n", "train.sh")
    assert marked(only(report, "lr-schedule")) == "500"
