import random

import pytest

from matrix import InputError, select, solve
from tests.specs import load, messages, solved, spec_text


def phase(name, **keys):
    return {"name": name, "global_batch": 256, "lr": "1e-3", "max_micro_batch": 16, **keys}


def chains(solution):
    by_name = {job.name: job for job in solution}
    return [(by_name[job.needs].lr.text, job.lr.text) for job in solution if job.needs]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (["1", "2"], ["3", "4"], [("1", "3"), ("2", "4")]),
        (["1", "2"], "3", [("1", "3"), ("2", "3")]),
        ("1", ["3", "4"], [("1", "3"), ("1", "4")]),
        (["1", "2"], ["3", "4", "5"], [(a, b) for a in "12" for b in "345"]),
    ],
    ids=["paired", "inherited", "branching", "crossed"],
)
def test_a_phase_needs_the_one_before_at_its_sweep_point(first, second, expected):
    solution = solved(phases=[phase("a", lr=first), phase("b", lr=second)])
    assert chains(solution) == expected
    assert len({job.run for job in solution if job.needs}) == len(expected)


def test_a_branch_is_told_where_its_checkpoint_is():
    trunk, branch, _ = solved(phases=[phase("a"), phase("b", lr=["1", "2"])])
    assert (
        branch.variables["JOBMATRIX_PARENT_RUN"] == trunk.run != branch.variables["JOBMATRIX_RUN"]
    )


def test_exclude_matches_partly():
    solution = solved(
        node={"nodes": [1, 2, 4]},
        phases=[phase("a"), phase("b")],
        exclude=[{"node_type": "dgx-1", "nodes": 4}, {"phase": "b", "nodes": [1]}],
    )
    assert [(job.phase, job.nodes) for job in solution] == [("a", 1), ("a", 2), ("b", 2)]


def test_excluding_a_sweep_point_ends_its_run():
    phases = [phase("a", lr=["0.1", "0.2"]), phase("b")]
    assert chains(solved(phases=phases, exclude=[{"lr": "2e-1"}])) == [("0.1", "1e-3")]


def test_excluding_everything_is_an_error():
    assert messages(solved(exclude=[{"nodes": 1}])) == ["the spec leaves no job to run"]


@pytest.mark.parametrize(("rule", "rates"), [("linear", ["0.1", "0.4"]), ("sqrt", ["0.1", "0.2"])])
def test_weak_scaling_with_a_rate_rule(rule, rates):
    scaling = {"rule": rule, "base_batch": 256}
    keys = {"global_batch": None, "per_gpu_batch": 32, "lr": "0.1", "lr_scaling": scaling}
    solution = solved(keys, {"nodes": [1, 4]})
    assert [job.global_batch for job in solution] == [256, 1024]
    assert [job.variables["LR"] for job in solution] == rates


def test_batches_and_lengths_in_tokens():
    keys = {"global_batch": None, "global_batch_tokens": "4Mi", "seq_len": 4096, "tokens": "2T"}
    [job] = solved(keys)
    assert (job.global_batch, job.steps) == (1024, 476838)


def test_names_are_unique_and_survive_more_nodes_and_any_selection():
    choose = random.Random(5)
    for _ in range(40):
        phases = [
            phase(
                name,
                global_batch=choose.sample([256, 512, 1024], choose.randint(1, 3)),
                lr=choose.sample(["1e-3", "2e-3", "1e+3"], choose.randint(1, 2)),
            )
            for name in choose.sample(["1", "2", "p2", "warm up"], choose.randint(1, 3))
        ]
        trainer = choose.choice(["generic", "nvidia-bert-tf"])
        spec = load(spec_text(node={"nodes": [2, 4]}, phases=phases, trainer=trainer))
        names = [job.name for job in solve(spec)]
        wider = solve(select(spec, nodes=[1, 2, 4, 8]))
        assert len({job.name for job in wider}) == len(wider)
        assert [job.name for job in wider if job.nodes in (2, 4)] == names
        last = solve(select(spec, phases=[phases[-1]["name"]]))
        assert [job.name for job in last] == names[-len(last) :]
        assert not any(job.needs for job in last)


def test_a_sweep_has_a_limit():
    with pytest.raises(InputError, match="limit of 20,000 jobs"):
        solved({"lr": list(range(1, 202))}, {"nodes": list(range(1, 101))})


def test_so_has_the_text_that_its_jobs_repeat():
    with pytest.raises(InputError, match="limit of 64 MiB"):
        solved({"lr": list(range(1, 1001)), "variables": {"A": "x" * 100_000}})
