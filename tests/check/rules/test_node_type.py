import pytest

from tests.matrices import (
    TEMPLATES,
    bert,
    check,
    job,
    marked,
    only,
    repaired,
)


@pytest.mark.parametrize("head", ["", TEMPLATES], ids=["fragment", "whole"])
def test_anchors_that_disagree(head):
    text = bert(head=head).replace("<<: *DGX1_VARS", "<<: *DGX2_VARS", 1)
    errors = [problem for problem in check(text).problems if problem.severity == "error"]
    problem = only(errors, "node-type")
    assert (problem.job, marked(problem)) == ("bert--DGX1", "*DGX2_VARS")
    assert repaired(text) == bert(head=head)


def test_a_stale_comment_is_a_warning():
    text = bert().replace("#4 DGX1 phase1", "#4 DGX2 phase1")
    assert only(check(text), "node-type", "warning").job == "bert--DGX1_4x8x16x128"


def test_more_gpus_than_the_node_has():
    report = check(job(GPUS_PER_NODE=16, BATCHSIZE=8, GRADIENT_STEPS=1, LR=1))
    assert "DGX1 has 8" in only(report, "node-type", "warning").message
