"""A phase's own `nodes`, `args`, `init_from` and `after`."""

import pytest

from matrix.plan.solver.solve import attempt
from matrix.plan.spec.selection import select
from matrix.text.problem import InputError
from tests.specs import load, messages, spec_text

COMMAND = 'train.py --data /web --init "$JOBMATRIX_INIT_FROM"'


def text(main=None, anneal=None, nodes=(4,), **top):
    shared = {"global_batch": 256, "lr": "1e-3", "max_micro_batch": 8}
    phases = [
        {"name": "main", "steps": 100, **shared, **(main or {})},
        {"name": "anneal", "steps": 20, "continues": True, **shared, **(anneal or {})},
    ]
    top = {"launch": {"command": COMMAND}, **top}
    return spec_text(node={"nodes": list(nodes)}, phases=phases, **top)


def solve(*changes, **keys):
    return attempt(load(text(*changes, **keys)))


def test_a_phase_on_its_own_nodes_keeps_its_batch_and_its_runs_directory():
    jobs = solve(anneal={"nodes": 2}, nodes=[4, 8]).jobs
    assert [(job.nodes, job.global_batch, job.run) for job in jobs] == [
        *((4, 256, "DGX1_4"), (8, 256, "DGX1_8")),
        *((2, 256, "DGX1_4"), (2, 256, "DGX1_8")),
    ]
    assert [job.variables["JOBMATRIX_RUN"] for job in jobs[2:]] == ["DGX1_4", "DGX1_8"]
    assert [job.needs for job in jobs[2:]] == [job.name for job in jobs[:2]]


def test_another_node_count_renames_no_phase_that_has_its_own():
    alone = solve(anneal={"nodes": 2}, nodes=[8])[-1]
    assert alone.name == solve(anneal={"nodes": 2}, nodes=[4, 8])[-1].name
    assert alone.name == "demo--DGX1_2x8x8x2_from-n8"


def test_the_nodes_flag_and_exclude_speak_of_the_run():
    spec = load(text(anneal={"nodes": 2}, nodes=[4, 8], exclude=[{"nodes": 8}]))
    assert [job.nodes for job in attempt(spec)] == [4, 2]
    assert [job.nodes for job in attempt(select(spec, nodes=[1]))] == [1, 2]


def test_node_counts_that_no_phase_uses_are_reported():
    solution = solve({"nodes": 1}, {"nodes": 2}, nodes=[4, 8])
    assert "every phase has its own nodes" in messages(solution, "warning")[0]


def test_a_pin_lapses_when_the_phases_nodes_change(jobmatrix, write):
    spec = write("spec.yaml", text(anneal={"nodes": 2}))
    assert jobmatrix("plan", spec, "--pin").status == 0
    assert "nothing is left" in jobmatrix("plan", spec, "--pin").err
    spec.write_text(spec.read_text().replace("nodes: 2\n", "nodes: 16\n"))
    assert jobmatrix("plan", spec, "--format", "json").json["jobs"][1]["micro_batch"] == 2


@pytest.mark.parametrize(
    ("key", "values", "read"),
    [
        ("nodes", [1, 2], lambda solution, job: job.nodes),
        ("args", ["--data /a", "--data /b"], lambda s, job: " ".join(s.launch(job).words[-2:])),
    ],
)
def test_a_list_in_a_later_phase_branches_from_one_checkpoint(key, values, read):
    solution = solve(anneal={key: values})
    main, *anneals = solution
    assert [read(solution, job) for job in anneals] == values
    assert len({job.run for job in solution}) == 3
    assert {job.variables["JOBMATRIX_PARENT_RUN"] for job in anneals} == {main.run}
    assert "/web" in solution.launch(main).words


def test_only_selects_by_a_phases_own_keys():
    spec = load(text({"init_from": ["/a", "/b"]}, {"nodes": [1, 2]}))
    jobs = attempt(select(spec, only={"init_from": ["/b"], "phase_nodes": [2]})).jobs
    assert [(job.init_from, job.nodes) for job in jobs] == [("/b", 4), (None, 2)]


def test_variants_change_the_new_keys_and_share_the_phase_before():
    after = [{"name": "eval", "command": "evaluate.py"}]
    code = {"args": "--data /code", "nodes": 2, "after": after}
    solution = solve(variants={"web": {}, "code": {"phases": {"anneal": code}}})
    assert [(job.nodes, "/code" in solution.launch(job).words) for job in solution] == [
        *((4, False), (4, False), (2, True))
    ]
    assert [job.follows for job in solution.after_jobs] == [solution[2]]


def test_init_from_is_for_the_first_phase():
    with pytest.raises(InputError, match="only the first phase can have init_from"):
        solve(anneal={"init_from": "/a"})


def test_init_from_that_would_not_reach_the_trainer_is_an_error():
    assert solve({"init_from": "/a"})[0].variables["JOBMATRIX_INIT_FROM"] == "/a"
    solution = solve({"init_from": "/a"}, launch={"command": "train.py"})
    assert "would start from random weights" in messages(solution)[0]


def test_after_jobs_follow_each_job_of_their_phase_and_hold_up_nothing():
    after = [{"name": "eval", "command": "e.py", "gpus": 16}, {"name": "copy", "command": "c.py"}]
    solution = solve({"after": after})
    main, anneal = solution
    assert [(job.name, job.nodes, job.gpus_per_node) for job in solution.after_jobs] == [
        *((f"{main.name}--eval", 2, 8), (f"{main.name}--copy", 1, 0))
    ]
    assert anneal.needs == main.name


def test_an_after_job_on_several_nodes_fills_them():
    solution = solve({"after": [{"name": "eval", "command": "e.py", "gpus": 12}]})
    assert "use whole nodes: 8 or 16 GPUs" in messages(solution)[0]


@pytest.mark.parametrize(
    ("after", "message"),
    [
        ([{"name": "a"}], "needs command"),
        ([{"name": "a", "command": "e.py && f.py"}], "must be one command"),
        ([{"name": "a", "command": "e.py", "gpus": -1}], "gpus"),
        ([{"name": "a", "command": "e.py"}, {"name": "A", "command": "f.py"}], "already called"),
    ],
)
def test_a_bad_after_job_is_refused(after, message):
    with pytest.raises(InputError, match=message):
        solve({"after": after})


def test_init_from_expands_variables_and_the_home_directory():
    path = solve({"init_from": "~/base"})[0].variables["JOBMATRIX_INIT_FROM"]
    assert (path, path.names) == ("$HOME/base", ["HOME"])


def test_a_list_in_the_schedule_holds_through_the_phases_that_it_spans():
    solution = solve(schedule={"warmup_steps": [0, 20], "decay": "linear"})
    assert [job.name.rpartition("_")[2] for job in solution[:2]] == ["warmup0", "warmup20"]
    assert [job.learning_rate_at(10) for job in solution[:2]] == pytest.approx(
        [1e-3 * 11 / 12, 5e-4]
    )
    assert [job.learning_rate_at(110) for job in solution[2:]] == pytest.approx([1e-3 / 12, 1e-4])


def test_anneals_with_several_schedules_branch_from_one_hold():
    anneal = {"schedule": {"decay": ["linear", "cosine"], "min_lr": [0, "1e-4"]}}
    exclude = [{"decay": "cosine", "min_lr": 0.0001}]
    spec = load(text(anneal=anneal, schedule={"decay": "constant"}, exclude=exclude))
    main, *anneals = attempt(spec)
    assert {job.needs for job in anneals} == {main.name}
    assert [job.learning_rate_at(120) for job in anneals] == pytest.approx([0, 1e-4, 0])
    assert len(attempt(select(spec, only={"min_lr": ["1e-4"]}))) == 2


def test_a_variant_changes_some_keys_of_the_schedule_and_the_checkpoints_kept():
    short = {"schedule": {"warmup_tokens": "256k"}, "launch": {"keep_checkpoints": 2}}
    schedule = {"warmup_steps": 50, "decay": "constant"}
    solution = solve(
        {"seq_len": 100}, {"seq_len": 100}, schedule=schedule, variants={"base": {}, "short": short}
    )
    assert [job.learning_rate_at(5) for job in solution[:2]] == pytest.approx([1e-4, 5e-4])
    assert [job.learning_rate_at(90) for job in solution[:2]] == pytest.approx([1e-3, 1e-3])
    assert [job.keep_checkpoints for job in solution] == [None, 2, None, 2]
