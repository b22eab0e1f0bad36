"""Jobs on a real control plane, with a stand-in trainer."""

import json
import re

from tests.integration.kubernetes.project import JOBMATRIX

PHASE = {"name": "1", "global_batch": 8, "lr": "1e-3", "steps": 3}
NEXT = PHASE | {"name": "2", "continues": True}
AWKWARD = {
    "A": "$(NNODES)",
    "B": "$$ $$(A) $HOME",
    "C": "3e-4",
    "D": "on",
    "E": 'it\'s\n\ttwo "lines" \\ ü\n',
    "F": "",
    "G": "0o17",
}


def states(jobs):
    return [job["state"] for job in jobs]


def test_rendered_manifests_deliver_awkward_values_and_secrets_to_every_phase(project, cluster):
    secret = "hunter2-$(A)"
    cluster.kubectl(
        "create", "secret", "generic", project.name, f"--from-literal=HF_TOKEN={secret}"
    )
    pod = {"containers": [{"envFrom": [{"secretRef": {"name": project.name}}]}]}
    variables = AWKWARD | {"COPY": {"value": "$HF_TOKEN", "expand": True}}
    phases = [PHASE | {"variables": {"ONLY_FIRST": "1"}}, NEXT]
    project.define({"pod": pod}, variables=variables, phases=phases)
    with (project.directory / "train.py").open("a") as script:
        script.write(
            "import json\n"
            "name = 'seen-{PHASE}-{RANK}.json'.format(**os.environ)\n"
            "pathlib.Path(name).write_text(json.dumps(dict(os.environ)))\n"
        )
    project.jobmatrix("render", "spec.yaml", "--format=kubernetes", "-o", "jobs")
    result = project.attempt("jobs/submit.sh", "--wait")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "step=6" in result.stdout

    for phase, rank in ("10", "11", "20", "21"):
        seen = json.loads((project.directory / f"seen-{phase}-{rank}.json").read_text())
        assert {name: seen[name] for name in AWKWARD} == AWKWARD
        assert seen["HF_TOKEN"] == seen["COPY"] == secret
        assert ("ONLY_FIRST" in seen) == (phase == "1")
        assert seen["HOSTNAME"].endswith(f"-{rank}")
    assert "hunter2" not in json.dumps(project.objects())
    on_volume = (cluster.claim / "runs" / project.name).rglob("*")
    assert not [path for path in on_volume if path.is_file() and b"hunter2" in path.read_bytes()]


def test_a_job_that_makes_no_progress_fails(project, cluster):
    project.define(phases=[PHASE, NEXT])
    (project.directory / "train.py").write_text(
        "import os\nraise SystemExit(int(os.environ['RANK']))"
    )
    result = project.attempt(*JOBMATRIX, "submit", "spec.yaml", "--wait", "--format=json")
    assert result.returncode == 1
    assert "two attempts in a row saved nothing new" in result.stderr
    submitted = json.loads(result.stdout)
    assert cluster.wait_for_job(submitted["jobs"][0]["id"]) == "Failed"
    assert states(project.status(submitted["submission"])) == ["failed", "cancelled"]


def test_a_cancelled_job_saves_leaves_nothing_and_can_be_moved(project, tmp_path):
    project.define(phases=[PHASE | {"steps": 9000}, NEXT])
    submission = project.submit()
    project.wait_for("step=2 ")
    elsewhere = {"HOME": str(tmp_path / "another machine")}
    assert states(project.status(submission, **elsewhere)) == ["running", "waiting"]
    refused = project.attempt(*JOBMATRIX, "submit", "spec.yaml", "--resume", submission)
    assert "still queued or running" in refused.stderr

    project.jobmatrix("cancel", submission, **elsewhere)
    project.wait_until(lambda: not project.objects())
    saved = int((project.on_the_claim(submission) / "box_2/step").read_text())
    assert f"ended=cancelled step={saved} " in project.jobmatrix("logs", submission, "*")
    assert states(project.status(submission)) == ["cancelled", "cancelled"]

    (project.on_the_claim(submission) / "box_2/step").write_text("8998")
    project.define(phases=[PHASE | {"steps": 9000}, NEXT])
    project.submit("--resume", submission, "--nodes=1", "--wait")
    assert (project.on_the_claim(submission) / "box_2/step").read_text() == "9003"


def test_branches_and_after_jobs_start_when_the_phase_before_has_finished(project):
    after = {"name": "eval", "command": "sh -c 'echo evaluated $(cat $CHECKPOINT_DIR/step)'"}
    project.define(phases=[PHASE, NEXT | {"lr": ["1e-3", "1e-4"], "after": [after]}])
    submission = project.submit()
    project.wait_until(lambda: project.log.count("evaluated 6") == 2)
    assert len(re.findall(r"attempt=1 ended=exit-0 step=6", project.log)) == 2
    project.wait_until(lambda: states(project.status(submission)) == ["completed"] * 5)
