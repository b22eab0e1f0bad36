import pytest

from tests.matrices import marked, megatron, only


def test_a_decay_that_ends_after_a_tenth():
    problem = only(megatron("--train-iters 100000 --lr-decay-iters 10000"), "lr-decay", "warning")
    assert (marked(problem), problem.hint) == (
        "10000",
        "the last 90% trains at the lowest learning rate",
    )


@pytest.mark.parametrize(
    "flags",
    [
        "--train-samples 300 --lr-decay-samples 260",
        "--train-iters 50 --lr-decay-iters 320000",
        "--train-iters 1000 --lr-decay-iters 10 --lr-decay-style constant",
        "--train-tokens 300 --lr-decay-tokens 300 --train-samples 900 --lr-decay-samples 300",
    ],
)
def test_decays_that_are_meant(flags):
    assert not megatron(flags).problems
