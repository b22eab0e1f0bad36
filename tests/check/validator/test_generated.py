"""Everything that `render` writes validates."""

import pytest

from matrix import render, solve
from matrix.catalog.lookup import workload_names
from matrix.catalog.trainers import all_trainers
from matrix.plan.spec.load import load_spec
from matrix.run.targets.gitlab import STYLES
from tests.matrices import check
from tests.specs import load, spec_text

PHASE = {"global_batch": 768, "lr": "1e-3", "seq_len": 128, "max_micro_batch": 16}
SCALED = {"lr_scaling": {"rule": "sqrt", "base_batch": 768}}
SHAPES = {
    "strong": [{**PHASE, "name": "1", "steps": 100}, {**PHASE, "name": "2", "global_batch": 384}],
    "sweep": [
        {**PHASE, "name": "warm up 8", "lr": ["1e-3", "2.5e-3"], "global_batch": [384, 768]},
        {**PHASE, "name": "n4", "tokens": 10**9},
    ],
    "scaled sweep": [
        {**PHASE, **SCALED, "name": "1", "lr": ["1e-3", "2e-3"], "global_batch": [384, 768, 1536]}
    ],
    "weak": [{"name": "1", "per_gpu_batch": [8, 32], "lr": "1e-3", "micro_batch": 4, **SCALED}],
}
OWN_NODES = {"my dgx2 x4": {"gpu": "a100", "gpus": 4, "nodes": [1, 3], "tags": ["dgx1"]}}
OWN_TRAINER = {
    "settings": {"per_gpu_batch": "PER", "micro_batch": "BATCHSIZE", "lr_per_replica": "ETA"}
}


def assert_reads_back(solution, style="anchors"):
    text = render(solution, style=style)
    for options in ({}, {"spec": solution.spec}):
        report = check(text, **options)
        assert report.problems == ()
        assert report.assumptions == ()
        for read, solved in zip(report.jobs, solution, strict=True):
            variables = {k: v for k, v in read.variables.items() if k != "JOBMATRIX_PLAN"}
            assert (read.name, read.split, variables) == (
                solved.name,
                solved.split,
                solved.variables,
            )
            assert float(read.lr.value) == pytest.approx(float(solved.lr.value), rel=1e-13)
            if read.trainer.setting("sharding") and read.trainer.setting("recompute"):
                assert (read.training.sharding, read.training.recompute) == (
                    solved.training.sharding,
                    solved.training.recompute,
                )


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("workload", workload_names())
@pytest.mark.slow
def test_workloads(workload, style):
    assert_reads_back(solve(load_spec(workload)), style)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "trainer", [*(trainer.name for trainer in all_trainers()), OWN_TRAINER], ids=str
)
@pytest.mark.slow
def test_trainers(trainer, shape):
    one_host = trainer in ("xlnet", "caffe")
    nodes = {"DGX1": {"nodes": [1, 2, 3]}, "DGX2": {"nodes": [1]}, **OWN_NODES}
    if one_host:
        nodes = {name: {**node, "nodes": [1]} for name, node in nodes.items()}
    phases = SHAPES[shape]
    if trainer == "xlnet":
        phases = [{k: v for k, v in phase.items() if "micro" not in k} for phase in phases]
    text = spec_text(name="dgx2-tp8", trainer=trainer, node_types=nodes, phases=phases)
    assert_reads_back(solve(load(text)), STYLES[len(shape) % len(STYLES)])


def test_trials():
    assert not check(render(solve(load_spec("llama2-7b"), candidates=3))).problems


def test_a_generated_script_is_read_by_its_directives_and_exports(jobmatrix, write):
    write("spec.yaml", spec_text(trainer="megatron", node={"nodes": [2]}))
    jobmatrix("render", "spec.yaml", "--format", "slurm", "-o", "jobs")
    [solved] = jobmatrix("plan", "spec.yaml", "--format", "json").json["jobs"]
    result = jobmatrix("validate", "jobs", "--strict", "--format", "json")
    [read] = result.json["jobs"]
    assert result.json["problems"] == []
    assert (read["global_batch"], read["nodes"]) == (solved["global_batch"], 2)


def test_a_sweep_that_is_scaled_in_one_phase_only():
    swept = {**PHASE, "lr": ["1e-4", "1.234e-4"]}
    slightly = {"rule": "linear", "base_batch": 760}
    phases = [{**swept, "name": "1", "lr_scaling": slightly}, {**swept, "name": "2"}]
    assert_reads_back(solve(load(spec_text(phases=phases))))


def test_rates_with_no_finite_decimal():
    scaling = {"rule": "sqrt", "base_batch": 1152}
    phase = {"name": "1", "per_gpu_batch": 16, "lr": 0.1, "lr_scaling": scaling, "micro_batch": 16}
    assert_reads_back(solve(load(spec_text(phases=[phase], node={"nodes": [1, 3]}))))
