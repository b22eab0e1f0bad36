import pytest

from tests.matrices import (
    bert,
    check,
    job,
    only,
)


def per_replica(*rates):
    return "".join(
        job(
            f"tf-n{nodes}",
            NNODES=nodes,
            BATCHSIZE=8,
            NUM_ACCUMULATION_STEPS=12 // nodes,
            LEARNING_RATE=rate,
        )
        for nodes, rate in zip((1, 3, 6, 12), rates, strict=True)
    )


def test_spellings_are_one_number():
    changes = {"bert--DGX1": {"LR": "0.006"}, "bert--DGX2": {"LR": "6.0E-3"}}
    report = check(bert(changes=changes))
    assert not report.problems
    assert report.jobs[0].lr.text == "0.006"


@pytest.mark.parametrize("third", ["1.7e-4", "1.67e-4", "1.66666666666667e-4"])
def test_a_correct_rounding_is_no_error(third):
    assert not check(per_replica("5e-4", third, "8.33e-5", "4.17e-5")).problems


@pytest.mark.parametrize("third", ["2e-4", "1.6e-4", "1.68e-4"])
def test_a_wrong_one_is(third):
    report = check(per_replica("5e-4", third, "8.33e-5", "4.17e-5"))
    assert only(report, "learning-rate").job == "tf-n3"


def test_an_outlier_from_a_scaling_rule():
    text = "".join(
        job(f"resnet-n{nodes}", NNODES=nodes, MICRO_BATCH=32, GRADIENT_STEPS=1, LR=rate)
        for nodes, rate in ((1, 0.1), (2, 0.2), (4, 0.2), (8, 0.8))
    )
    assert "scale it linearly with the batch, to 0.4" in only(check(text), "learning-rate").message
