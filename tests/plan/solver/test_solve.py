import pytest

from matrix import NoSolution, load_spec, select, solve
from matrix.text.numbers import DAY, HOUR
from tests.specs import load, messages, solved, spec_text

# Name, NNODES, BATCHSIZE and GRADIENT_STEPS, from NVIDIA/DeepLearningExamples.
PHASE_1 = [
    ("DGX1", 1, 8192, 512),
    ("DGX1_4x8x16x128", 4, 2048, 128),
    ("DGX1_16x8x16x32", 16, 512, 32),
    ("DGX2", 1, 4096, 64),
    ("DGX2_4x16x64x16", 4, 1024, 16),
    ("DGX2_16x16x64x4", 16, 256, 4),
    ("DGX2_64x16x64", 64, 64, 1),
]
PHASE_2 = [
    ("DGX1_1x8x4x1024", 1, 4096, 1024),
    ("DGX1_4x8x4x256", 4, 1024, 256),
    ("DGX1_16x8x4x64", 16, 256, 64),
    ("DGX2_1x16x8x256", 1, 2048, 256),
    ("DGX2_4x16x8x64", 4, 512, 64),
    ("DGX2_16x16x8x16", 16, 128, 16),
    ("DGX2_64x16x8x4", 64, 32, 4),
]
SETTINGS = ("NNODES", "BATCHSIZE", "LR", "GRADIENT_STEPS", "PHASE")


def test_bert_gives_nvidia_s_14_jobs_and_all_fit():
    solution = solve(load_spec("bert"))
    assert [(job.name, *map(job.variables.get, SETTINGS)) for job in solution] == [
        (f"bert--{name}", str(nodes), str(batch), lr, str(steps), phase)
        for phase, lr, rows in (("1", "6e-3", PHASE_1), ("2", "4e-3", PHASE_2))
        for name, nodes, batch, steps in rows
    ]
    assert [job.needs for job in solution] == [None] * 7 + [job.name for job in solution[:7]]
    assert {job.memory.verdict for job in solution} == {"fits"}
    assert solution.problems == ()


def test_bert_on_64_dgx1_nodes():
    spec = load_spec("bert")
    known = {job.name for job in solve(spec)}
    added = [job for job in solve(select(spec, nodes=[1, 4, 16, 64])) if job.name not in known]
    assert [(job.name, job.variables["BATCHSIZE"], job.gradient_steps) for job in added] == [
        ("bert--DGX1_64x8x16x8", "128", 8),
        ("bert--DGX1_64x8x4x16", "64", 16),
    ]


def test_every_infeasible_job_is_reported():
    with pytest.raises(NoSolution) as failure:
        solve(select(load_spec("bert"), nodes=[3, 4, 6]))
    for phase in "12":
        for place in ("3 DGX1", "6 DGX1", "3 DGX2", "6 DGX2"):
            assert f"phase {phase} on {place} nodes" in str(failure.value)


def test_skipping_a_phase_skips_those_that_need_its_checkpoint():
    phases = [
        {"name": n, "global_batch": b, "lr": 1, "micro_batch": 1} for n, b in (("a", 16), ("b", 48))
    ]
    solution = solve(load(spec_text(node={"nodes": [2, 3]}, phases=phases)), skip_infeasible=True)
    assert [job.nodes for job in solution] == [2, 2]
    first, second = messages(solution, "warning")
    assert first.startswith("skipped phase a on 3 DGX1 nodes")
    assert second.startswith("phase b on 3 DGX1 nodes: left out")


def test_a_variable_may_not_contradict_the_spec():
    [error] = messages(solved({"seq_len": 128, "variables": {"SEQ_LEN": 512}}))
    assert "sets SEQ_LEN to 512, but seq_len is 128" in error


def timed(steps, node=None, **top):
    phase = {"seq_len": 512, "steps": steps, "max_micro_batch": 2}
    return solved(phase, node, model="gpt2", **top)


def test_time_limits_are_padded_and_coarse():
    jobs = [timed(steps)[0] for steps in range(1000, 200_000, 4000)]
    assert all(job.time_limit_min >= 1.5 * job.speed.hours * HOUR for job in jobs)
    assert len({job.time_limit_min for job in jobs}) < len(jobs) / 4


def test_the_user_s_time_limit_stands():
    assert timed(10, slurm={"time_limit": "90m"})[0].variables["JOBMATRIX_TIME"] == "0-01:30:00"


def test_a_job_that_outlasts_the_partition():
    solution = timed(1_000_000, {"max_time": "1d"})
    assert solution[0].time_limit_min == DAY
    assert "outlasts the partition's limit of 1d" in messages(solution, "warning")[0]


def test_the_budget():
    gpu_hours = timed(100_000).gpu_hours
    assert messages(timed(100_000, budget=int(gpu_hours) + 1)) == []
    assert (
        f"over its budget of {int(gpu_hours):,}"
        in messages(timed(100_000, budget=int(gpu_hours)))[0]
    )


def test_there_is_no_total_while_a_phase_has_no_length():
    first = {"name": "1", "global_batch": 8, "lr": 1, "seq_len": 128, "steps": 100}
    second = {"name": "2", "global_batch": 8, "lr": 1, "seq_len": 128}
    assert solved(model="gpt2", phases=[first]).gpu_hours > 0
    assert solved(model="gpt2", phases=[first, second]).gpu_hours is None


@pytest.mark.parametrize(
    "top",
    [
        {"slurm": {"time_limit": "1m"}},
        {"slurm": {"max_time": "1m"}},
        {"pinned": [{"nodes": 1, "time_limit": "1m"}]},
    ],
)
def test_a_warning_points_at_the_limit_that_is_too_short(top):
    [problem] = timed(100_000, **top).problems
    assert problem.location.excerpt.endswith(": 1m")
