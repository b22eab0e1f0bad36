import pytest

from tests.matrices import (
    PASSING_ON,
    TEMPLATES,
    bert,
    check,
    job,
    only,
)


@pytest.mark.parametrize("head", ["", TEMPLATES, PASSING_ON], ids=["fragment", "whole", "flags"])
@pytest.mark.parametrize("name", ["BATCHSIZE", "GRADIENT_STEPS", "LR", "NNODES"])
def test_a_setting_that_the_others_have(name, head):
    report = check(
        bert(head=head, changes={"bert--DGX2_4x16x64x16": {name: None}}), ignore=["fragment"]
    )
    problem = only(report, "missing-setting")
    assert (problem.job, problem.message) == ("bert--DGX2_4x16x64x16", f"{name} is missing")
    assert len(report.jobs) == 14


def test_a_setting_that_the_trainer_needs():
    report = check(job(BATCHSIZE=8, LR="1e-3"), trainer="nvidia-bert")
    assert "GRADIENT_STEPS" in only(report, "missing-setting").message


@pytest.mark.parametrize(
    ("one", "many", "nodes"),
    [("sbatch", "sbatch -N 2", None), ("torchrun --nproc_per_node 8", "torchrun --nnodes $N", 2)],
)
def test_a_launcher_takes_one_node_by_itself(one, many, nodes):
    settings = {"NNODES": None, "GBS": 64, "MBS": 1, "LR": "1e-4"}
    assert not check(job("t-1", one, **settings) + job("t-2", many, N=nodes, **settings)).problems
