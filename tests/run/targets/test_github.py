"""The workflow that `render --format github` writes."""

import random
from pathlib import Path

import pytest
import yaml

from matrix.run.runner.job_list import JOB_LINE, escaped, unescaped
from tests.specs import spec_text
from tests.workflows import AWKWARD, WORKFLOW, job_of, steps_of

PHASE = {"global_batch": 256, "lr": "1e-3", "max_micro_batch": 16, "steps": 10}
KUBERNETES = {"image": "trainer", "volumes": {"data": "/data"}, "checkpoint_root": "/data/runs"}
LAUNCH = {"command": "train.py", "progress": "cat step"}


@pytest.fixture
def render(jobmatrix, write):
    def render_spec(*flags, **keys):
        write("spec.yaml", spec_text(**{"launch": LAUNCH, **keys}))
        return jobmatrix("render", "spec.yaml", "--format", "github", *flags)

    return render_spec


def detached(text):
    listing = steps_of(text)["List the jobs"]["run"]
    return [bool(found[3]) for found in JOB_LINE.finditer(listing)]


def test_it_starts_by_hand_with_the_least_permissions(render):
    text = render(github={"runs_on": ["self-hosted", "login"], "environment": "cluster"}).out
    workflow, job = yaml.safe_load(text), job_of(text)
    assert list(workflow["on"]) == ["workflow_dispatch"]
    assert workflow["permissions"] == {"contents": "read"}
    assert job["steps"][0]["with"]["persist-credentials"] is False
    assert (job["runs-on"], job["environment"]) == (["self-hosted", "login"], "cluster")
    assert job["timeout-minutes"] == 5 * 24 * 60


def test_no_script_holds_an_expression(render):
    launch = {"command": "train.py --note '${{ x }}'", "setup": ["echo '${{ inputs.runs }}'"]}
    steps = steps_of(render(variables=AWKWARD, launch=launch).out)
    assert [name for name, step in steps.items() if "${{" in step["run"]] == []
    assert steps["Submit"]["env"]["JOBMATRIX_RUNS"] == "${{ inputs.runs }}"


def test_any_text_survives_the_escape():
    choose = random.Random(0).choices
    for text in ("".join(choose("$\\{a", k=9)) for _ in range(3000)):
        assert "${{" not in escaped(text)
        assert unescaped(escaped(text)) == text


@pytest.mark.parametrize(
    ("slurm", "phases", "is_long"),
    [
        ({"time_limit": "3d"}, 1, False),
        ({"time_limit": "4d"}, 1, True),  # with a day in the queue
        ({"time_limit": "3d"}, 2, True),
        ({"time_limit": "4h", "restarts": 20}, 1, False),
        ({"time_limit": "4h", "restarts": 30}, 1, True),
        ({}, 1, False),  # nothing is known, so it is followed for as long as GitHub allows
    ],
)
def test_a_run_that_may_outlast_five_days_is_not_followed(render, slurm, phases, is_long):
    result = render(slurm=slurm, phases=[{**PHASE, "name": str(n)} for n in range(1, phases + 1)])
    assert detached(result.out) == [is_long] * phases
    assert ("Follow" not in steps_of(result.out)) == is_long
    assert ("not followed" in yaml.safe_load(result.out).get("run-name", "")) == is_long
    assert ("1 run may outlast GitHub's five days" in result.err) == is_long
    assert "\nsnapshot      yes\n" in steps_of(result.out)["List what they launch"]["run"]


def test_only_the_long_runs_of_a_matrix_are_left(jobmatrix):
    text = jobmatrix("render", "gpt2", "--format", "github").out
    assert detached(text) == [True, True, False]
    assert job_of(text)["name"] == "Submit, follow only short runs"


@pytest.mark.parametrize(("tokens", "is_long"), [("1B", False), ("1T", True)])
def test_without_a_time_limit_the_estimate_decides(render, tokens, is_long):
    phase = {"seq_len": 1024, "tokens": tokens, "max_micro_batch": 4}
    result = render(model="gpt2", phase=phase, kubernetes=KUBERNETES)
    assert detached(result.out) == [is_long]
    assert "snapshot" not in result.out  # a pod has no checkout


def test_a_long_list_is_spread_over_steps_and_still_validates(render, jobmatrix):
    render("-o", WORKFLOW, variables={"SEED": list(range(60)), "NOTE": ["a" * 150, "b" * 150]})
    steps = steps_of(Path(WORKFLOW).read_text())
    assert "List the jobs (2 of 4)" in steps
    assert max(len(step["run"]) for step in steps.values()) <= 16_000
    result = jobmatrix("validate", WORKFLOW, "--spec", "spec.yaml", "--strict")
    assert (result.status, result.out + result.err) == (0, "120 training jobs: no problems\n")


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"BIG": "x" * 16_000}, "a line of 16,012 characters is too long for a step"),
        ({"SEED": list(range(30)), "BIG": ["x" * 9000, "y" * 9000]}, "GitHub allows 512,000"),
    ],
)
def test_what_github_would_refuse_is_not_written(render, variables, message):
    result = render("-o", WORKFLOW, variables=variables)
    assert result.status == 1
    assert message in result.err
    assert not Path(WORKFLOW).exists()


def test_it_warns_of_a_runner_that_github_hosts(render):
    assert "ubuntu-latest is one of GitHub's own" in render(github={"runs_on": "ubuntu-latest"}).err


def test_secrets_reach_only_the_step_that_submits(render):
    github = {"secrets": ["HF_TOKEN"]}
    steps = steps_of(render(github=github).out)
    assert steps.pop("Submit")["env"]["HF_TOKEN"] == "${{ secrets.HF_TOKEN }}"
    assert "HF_TOKEN" not in str(steps)
    assert "do not reach the jobs on kubernetes" in render(github=github, kubernetes=KUBERNETES).err
    assert "not the name of a secret" in render(github={"secrets": "a }} ${{ b"}).err


def test_a_spec_without_a_solution_says_why(render):
    result = render(phase={"global_batch": 7})
    assert (result.status, result.out) == (1, "")
    assert "7" in result.err


def test_check_names_the_change_and_the_header_writes_it_again(render, jobmatrix, write):
    render("-o", WORKFLOW, "--on", "kubernetes", slurm={"partition": "a"}, kubernetes=KUBERNETES)
    assert Path(".jobmatrix/github.py").is_file()
    assert jobmatrix("render", "--check", WORKFLOW).status == 0
    write("spec.yaml", Path("spec.yaml").read_text().replace("1e-3", "2e-3"))
    result = jobmatrix("render", "--check", WORKFLOW)
    assert result.status == 1
    assert "LR: 1e-3 -> 2e-3" in result.out + result.err
    assert jobmatrix("render", WORKFLOW).status == 0
    assert jobmatrix("render", "--check", WORKFLOW).status == 0
    assert "github-submit kubernetes" in Path(WORKFLOW).read_text()


def test_one_from_standard_output_calls_the_installed_runner(render, jobmatrix, write):
    text = render().out
    assert steps_of(text)["Submit"]["run"] == "exec jobmatrix runner github-submit slurm"
    assert jobmatrix("render", "--check", write(WORKFLOW, text)).status == 0


def test_validate_finds_an_edit_at_its_line(render, jobmatrix, write):
    text = render(node={"nodes": [1, 2]}).out.replace("GRADIENT_STEPS=2", "GRADIENT_STEPS=3")
    result = jobmatrix("validate", write(WORKFLOW, text), "--format", "json")
    assert result.status == 1
    [problem] = result.json["problems"]
    assert text.splitlines()[problem["line"] - 1].strip() == "export GLOBAL_BATCH=256"
    assert "x 3 gradient steps" in problem["message"]


def test_scripts_cannot_be_sent_to_another_back_end(jobmatrix):
    result = jobmatrix("render", "gpt2", "--format", "slurm", "--on", "kubernetes", "-o", "jobs")
    assert (result.status, "cannot run on kubernetes" in result.err) == (2, True)
