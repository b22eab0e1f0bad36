from pathlib import Path

import pytest
import yaml

from matrix import load_spec, render, solve
from matrix.catalog.lookup import workload_names
from matrix.run.targets.gitlab import STYLES, check
from tests.specs import HOSTILE, ci_jobs, load, messages, solved, spec_text

OUT = Path(__file__).parents[3] / "out"
BERT = solve(load_spec("bert"))
PHASES = [{"name": name, "global_batch": 8, "lr": 1, "micro_batch": 1} for name in "12"]


def parsed(solution, style="anchors"):
    return ci_jobs(yaml.safe_load(render(solution, style=style)))


@pytest.mark.parametrize("name", workload_names())
def test_out_is_current(jobmatrix, name):
    assert (OUT / f"{name}.yml").read_text() == jobmatrix("render", name).out, "run: make out"


def test_the_classic_style_has_nvidia_s_shape():
    expected = """
#4 DGX1 phase1
bert--DGX1_4x8x16x128:
  <<: *BERT_ON_CLUSTER
  <<: *DGX1
  variables:
    <<: *DGX1_VARS
    NNODES: "4"
    BATCHSIZE: "2048"
    LR: "6e-3"
    GRADIENT_STEPS: "128"
    PHASE: "1"
"""
    assert expected in render(BERT, style="classic")


def test_the_styles_agree_and_jobs_receive_the_solved_variables():
    jobs = parsed(BERT)
    # Versions of PyYAML disagree about classic's two `<<` keys; the tests against Psych cover it.
    assert jobs == parsed(BERT, "extends")
    assert {name: job["variables"] for name, job in jobs.items()} == {
        j.name: j.variables for j in BERT
    }


def test_nothing_starts_on_a_push_and_a_failure_stops_the_next_phase():
    for job in parsed(BERT).values():
        assert job["allow_failure"] is False
        assert (job.get("when") == "manual") != ("needs" in job)
    assert "when" not in parsed(solved(gitlab={"manual": False}))["demo--DGX1"]


def test_gitlab_keywords_come_from_the_spec():
    rules = [{"if": '$CI_COMMIT_BRANCH == "main"', "changes": ["a/*"]}]
    gitlab = {
        "stage": "train",
        "tags": ["hpc"],
        "rules": rules,
        "before_script": ["id"],
        "timeout": "3h",
    }
    solution = solved(node={"tags": ["v100"]}, gitlab=gitlab)
    [job] = parsed(solution).values()
    assert {key: job[key] for key in gitlab} == {
        **gitlab,
        "tags": ["hpc", "v100"],
        "rules": [{**rules[0], "allow_failure": False}],
    }
    assert "train" in yaml.safe_load(render(solution))["stages"]


@pytest.mark.parametrize("style", ["anchors", "extends"])
def test_users_text_stays_text(style):
    solution = solved(
        {"name": HOSTILE, "variables": {"ON": "off", "HERE": {"value": "$PWD", "expand": True}}},
        name=HOSTILE,
        node_types={HOSTILE: {"base": "DGX1", "nodes": 1, "tags": [HOSTILE]}},
        variables={"TEXT": HOSTILE},
        launch={"script": HOSTILE},
    )
    [job] = parsed(solution, style).values()
    assert (
        job["variables"]["TEXT"] == job["variables"]["PHASE"] == {"value": HOSTILE, "expand": False}
    )
    assert (job["variables"]["ON"], job["variables"]["HERE"], job["tags"]) == (
        "off",
        "$PWD",
        [HOSTILE],
    )


def test_a_pipeline_near_gitlab_s_limits_gets_a_warning():
    def warnings(jobs):
        return [problem.message for problem in check(solved({"lr": list(range(1, jobs + 1))}))]

    assert warnings(399) == []
    jobs, size = warnings(1200)
    assert "1,200 jobs" in jobs
    assert "MiB" in size


@pytest.mark.parametrize("style", STYLES)
def test_the_matrix_and_the_first_job_come_before_any_shell(jobmatrix, style):
    lines = jobmatrix("render", "bert", "--nodes=1,4,16,64", "--style", style).out.splitlines()
    top = lines[: lines.index("bert--DGX1:")]
    assert len(top) < 45
    assert "# Phase 1: global batch 65,536; lr 6e-3; steps 7,038; sequence length 128" in top
    assert "# DGX2: 1, 4, 16 or 64 nodes of 16 GPUs" in top
    assert "# To get a spec to edit: jobmatrix init bert -o bert.yaml" in top


def test_steps_show_though_no_variable_holds_them():
    texts = [render(solved({"steps": steps}, trainer="nvidia-bert")) for steps in (100, 101)]
    assert ["; steps 100\n" in text for text in texts] == [True, False]


def warnings_of(**top):
    return messages(solve(load(spec_text(**top))), "warning")


@pytest.mark.parametrize(
    ("when", "manual", "expected"),
    [
        ("on_success", True, "no one pressing play"),
        ("on_success", False, None),
        ("always", False, "the one before it failed"),
        ("manual", True, "later phases wait"),
        ("never", True, None),
    ],
)
def test_a_rule_that_overrides_when_jobs_start(when, manual, expected):
    rules = [{"if": "$A", "when": when}, {"if": "$B"}]
    warnings = warnings_of(phases=PHASES, gitlab={"rules": rules, "manual": manual})
    assert [expected in warning for warning in warnings] == [True] * bool(expected)


def test_a_rule_that_unchains_the_phases():
    gitlab = {"rules": [{"needs": ["build"]}]}
    [warning] = warnings_of(phases=PHASES, gitlab=gitlab)
    assert "does not wait for the one before it" in warning
    assert warnings_of(gitlab=gitlab) == []


def test_a_job_that_outlasts_gitlab_s_timeout():
    phase = {"steps": 1_000_000, "seq_len": 128}
    [problem] = solve(load(spec_text(phase, model="bert-base", gitlab={"timeout": "1h"}))).problems
    assert "outlasts gitlab.timeout of 1h" in problem.message
    assert problem.location.excerpt.endswith(": 1h")


def test_gitlab_s_limits_hold_for_a_plan_but_not_for_plain_slurm(jobmatrix, write):
    node_types = {"t" * 48: {"base": "DGX1", "nodes": 2}}
    top = {"name": "n" * 48, "node_types": node_types, "training": {"recompute": "selective"}}
    spec = write("a.yaml", spec_text({"lr": ["1e-3", "2e-3"]}, gitlab={"tags": "a"}, **top))
    for command in ("plan", "render"):
        result = jobmatrix(command, spec)
        assert (result.status, "GitLab's limit of 128" in result.err) == (1, True)
    assert jobmatrix("render", spec, "--format=slurm", "-o", "jobs").status == 0


def test_the_report_job_comes_last_and_runs_whenever_the_others_exist(jobmatrix, write):
    rules = [{"if": "$SKIP", "when": "never"}, {"if": "$NIGHTLY", "variables": {"A": "b"}}]
    spec = write("my spec.yaml", spec_text(gitlab={"report": True, "rules": rules}))
    jobmatrix("render", spec, "-o", "ci.yml")
    job = yaml.safe_load(Path("ci.yml").read_text())["demo--report"]
    assert (job["stage"], job["when"], job["dependencies"]) == (".post", "always", ["demo--DGX1"])
    assert job["rules"] == [rules[0], {"if": "$NIGHTLY", "when": "always"}]
    assert " --spec 'my spec.yaml' " in job["script"][-1]
    assert jobmatrix("validate", "ci.yml", "--format=json").json["problems"] == []
    assert "--spec" not in jobmatrix("render", spec, "--nodes", "2").out
