"""What Slurm is asked for, and what the trainer receives."""

import json
import re

import pytest

from tests.integration.slurm.project import JOB

AWKWARD = {
    "SPACES": "  two  words, and\ta comma=too ",
    "QUOTES": """it's "quoted" \\ \\" """,
    "CODE": "$(touch ~/ran) `touch ~/ran`; touch ~/ran",
    "DOLLARS": "$HOME ${PHASE} $$ ${local_rank} %PHASE% * ~ !! &",
    "LINES": "one\ntwo é",
    "EMPTY": "",
}
REPORT = """\
import json, os, sys
rank = os.environ.get("RANK", os.environ["SLURM_NODEID"])
with open(os.path.expanduser(f"~/seen-{rank}.json"), "w") as file:
    json.dump({"arguments": sys.argv[1:], **os.environ}, file)
"""
TWO_NODES = {"box": {"gpu": "t4", "gpus": 2, "nodes": [2]}}
TWO_NODE_JOB = "t--box_2x2x2x2"


def seen(project):
    paths = sorted(project.home.glob("seen-*.json"))
    return [json.loads(path.read_text()) for path in paths]


def run_job(project, how, name=JOB):
    if how == "gitlab":
        project.passes(name)
    else:
        ((state, log),) = project.submit().values()
        assert state == "COMPLETED", log


def assert_unchanged(project, variables):
    reports = seen(project)
    assert reports
    for report in reports:
        assert {name: report[name] for name in variables} == variables
    assert not list(project.home.glob("ran"))


@pytest.mark.parametrize("how", ["gitlab", "plain"])
def test_variables_reach_the_users_script_unchanged(project, how):
    project.write("report.py", REPORT)
    project.define("python3 report.py", variables=AWKWARD)
    run_job(project, how)
    assert_unchanged(project, AWKWARD)


@pytest.mark.parametrize("how", ["gitlab", "plain"])
def test_variables_reach_a_command_unchanged_through_torchrun(project, how):
    project.write("report.py", REPORT)
    arguments = " ".join(f'"${name}"' for name in AWKWARD)
    project.define(variables=AWKWARD, launch={"command": f"-m report --n {arguments}"})
    run_job(project, how)
    assert_unchanged(project, AWKWARD)
    flags = ["--global-batch", "16", "--micro-batch", "2", "--gradient-steps", "4", "--lr", "1e-3"]
    assert [r["arguments"] for r in seen(project)] == [["--n", *AWKWARD.values(), *flags]] * 2


def test_variables_survive_gitlab_ci_local(project):
    project.write("report.py", REPORT)
    project.define(variables=AWKWARD, launch={"command": "report.py", "launcher": "srun"})
    status, output = project.gitlab_ci_local(JOB)
    assert status == 0, output
    assert_unchanged(project, AWKWARD)


@pytest.mark.parametrize("launcher", ["torchrun", "srun"])
def test_each_gpu_gets_one_rank(project, launcher):
    project.write("report.py", REPORT)
    launch = {
        "command": ["python3", "report.py", AWKWARD["CODE"]],
        "launcher": launcher,
        "flags": False,
        "setup": ["set -u", 'export PREPARED="phase $PHASE"'],
    }
    project.define(node_types=TWO_NODES, launch=launch, variables={"MASTER_PORT": 31234})
    project.passes(TWO_NODE_JOB)
    assert_unchanged(project, {"MASTER_PORT": "31234"})
    keys = ("RANK", "LOCAL_RANK", "SLURMD_NODENAME", "WORLD_SIZE", "PREPARED", "arguments")
    assert [[report[key] for key in keys] for report in seen(project)] == [
        [str(rank), str(rank % 2), f"n{1 + rank // 2}", "4", "phase 1", [AWKWARD["CODE"]]]
        for rank in range(4)
    ]


@pytest.mark.parametrize("how", ["gitlab", "plain"])
def test_a_deepspeed_job_gets_its_config(project, how):
    project.write("report.py", REPORT)
    own = {"optimizer": {"params": {"eps": 1e-8}}, "note": AWKWARD["CODE"] + AWKWARD["QUOTES"]}
    launch = {"command": "report.py", "launcher": "single", "deepspeed_config": own}
    project.define(
        trainer="deepspeed", training={"sharding": "zero2"}, node_types=TWO_NODES, launch=launch
    )
    run_job(project, how, f"{TWO_NODE_JOB}_zero2")
    first, second = seen(project)
    *flags, path = first["arguments"]
    assert (flags, second["arguments"]) == (["--deepspeed", "--deepspeed_config"], [*flags, path])
    assert json.loads((project.directory / path).read_text()) == {
        "train_batch_size": 16,
        "train_micro_batch_size_per_gpu": 2,
        "gradient_accumulation_steps": 2,
        "optimizer": {"type": "Adam", "params": {"lr": 1e-3, "eps": 1e-8}},
        "zero_optimization": {"stage": 2},
        "fp16": {"enabled": True},
        "steps_per_print": 10,
        "note": own["note"],
    }


@pytest.mark.parametrize("how", ["gitlab", "plain"])
def test_slurm_gets_the_jobs_request_on_top_of_the_scripts_own(project, how):
    comment = """a "b" \\ 'c' #d $(e)"""
    slurm = {"partition": "closed", "account": "ml", "time_limit": "1d 2h"}
    project.define(
        "#SBATCH --nodes=1 --time=5 --cpus-per-task=3\ntrue\n#SBATCH --cpus-per-task=4",
        node_types=TWO_NODES,
        slurm={**slurm, "options": [f"--comment={comment}"]},
    )
    if how == "gitlab":
        job_id = project.start(TWO_NODE_JOB).slurm_id
    else:
        job_id = re.search(r"(?m)^\d+", project.attempt("jobs/submit.sh")[1])[0]
    job = project.cluster.job(job_id)
    keys = ("NumNodes", "TresPerNode", "Partition", "Account", "TimeLimit", "Task")
    assert [job[key] for key in keys] == ["2-2", "gres:gpu:2", "closed", "ml", "1-02:00:00", "3"]
    assert project.cluster.run("squeue", "-h", "-o", "%k") == f"{comment}\n"


def test_slurm_accepts_all_16_bert_jobs(project):
    project.write("run.sub", "#!/bin/bash\n#SBATCH --exclusive\ntrue\n")
    project.render("--nodes", "1,4,16,64", spec="bert")
    scripts = sorted(project.directory.glob("jobs/*.sbatch"))
    assert len(scripts) == 16
    for script in scripts:
        project.cluster.run("sbatch", "--test-only", "--partition=large", script)
    status, output = project.attempt("jobs/submit.sh", "--test-only", SBATCH_PARTITION="large")
    assert (status, output.count(" to start at ")) == (0, 16)
    assert project.attempt("jobs/submit.sh", "--test-only")[0] == 1  # too large for two nodes

    jobs = [project.start(script.stem, JOBMATRIX_PARTITION="closed") for script in scripts]
    asked = [project.cluster.job(job.slurm_id) for job in jobs]
    assert sorted((job["NumNodes"], job["TresPerNode"]) for job in asked) == sorted(
        [(f"{nodes}-{nodes}", f"gres:gpu:{gpus}") for nodes in (1, 4, 16, 64) for gpus in (8, 16)]
        * 2
    )


def test_the_users_own_lines_run_around_the_job(project):
    gitlab = {"before_script": ["set -u", "export EARLY=yes"], "after_script": ["echo late"]}
    project.define('echo "early: $EARLY"', gitlab=gitlab)
    status, output = project.gitlab_ci_local(JOB)
    assert status == 0, output
    assert re.search(r"early: yes\n.*COMPLETED\n.*> late", output, re.DOTALL)
