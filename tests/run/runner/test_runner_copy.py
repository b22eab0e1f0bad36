"""The copy of the runner that generated files call."""

import ast
import os
import shutil
import subprocess
import sys

import yaml

from matrix.run.runner.system import runner_sources
from tests.run.runner.local import ANNEAL, PHASE
from tests.specs import ci_jobs


def test_it_imports_only_the_standard_library_and_itself():
    for name, text in runner_sources().items():
        for node in ast.walk(ast.parse(text, feature_version=(3, 9))):
            if isinstance(node, ast.ImportFrom) and node.level:
                assert node.level <= 1 + name.count("/"), name
            elif isinstance(node, ast.ImportFrom | ast.Import):
                modules = [node.module] if hasattr(node, "module") else [a.name for a in node.names]
                assert {m.partition(".")[0] for m in modules} <= sys.stdlib_module_names, name


def test_an_older_python_gets_one_line_with_the_cure():
    script = "import sys; sys.version_info = (3, 6, 8)\n" + runner_sources()["__main__.py"]
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env={})
    [line] = result.stderr.splitlines()
    assert (result.returncode, "this is 3.6; put a newer python3 first" in line) == (1, True)


def pipeline_job(project, name, file="ci.yml", pipeline="7", **variables):
    """Run a GitLab job's script, but on this machine in place of Slurm."""
    job = ci_jobs(yaml.safe_load((project.directory / file).read_text()))[name]
    script = job["script"][0].replace("--on=slurm --", "--on=local -- --gpu-request=none")
    ci = {"CI_JOB_NAME": name, "CI_JOB_ID": "1", "CI_PIPELINE_ID": pipeline}
    return subprocess.run(
        [shutil.which("bash"), "-euo", "pipefail", "-c", script],
        env={**os.environ, **job["variables"], **ci, **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def render(project, *flags, file="ci.yml", **keys):
    project.define(slurm={"checkpoint_root": str(project.root)}, **keys)
    assert project.jobmatrix("render", "spec.yaml", "-o", file, *flags).status == 0
    return list(ci_jobs(yaml.safe_load((project.directory / file).read_text())))


def test_a_pipeline_runs_the_copy_and_an_override_applies(project):
    first, second = render(project, phases=[PHASE, ANNEAL])
    assert pipeline_job(project, first, LR="0.3").returncode == 0
    assert pipeline_job(project, second).returncode == 0
    assert [line[4] for line in project.trace()] == ["0.3"] * 4 + ["0.01"] * 2
    subprocess.run(["git", "init", "-q"], check=True)
    to_commit = subprocess.check_output(["git", "status", "-suall", ".jobmatrix"], text=True)
    assert ("__main__.py\n" in to_commit, ".pyc" in to_commit) == (True, False)
    assert project.jobmatrix("render", "--check", "ci.yml").status == 0

    wrong = pipeline_job(project, first, pipeline="8", GRADIENT_STEPS="1")
    assert (wrong.returncode, "a global batch of 2" in wrong.stdout) == (1, True)


def test_with_neither_the_folder_nor_jobmatrix_a_job_says_why(project):
    [name] = render(project)
    shutil.rmtree(project.directory / ".jobmatrix")
    result = pipeline_job(project, name, PATH="/usr/bin:/bin")
    assert (result.returncode, "or jobmatrix installed" in result.stdout) == (1, True)


def test_two_files_of_one_pipeline_have_a_run_each(project):
    phases = [PHASE, ANNEAL]
    names = {n: render(project, "--global-batch", n, file=n, phases=phases) for n in ("8", "16")}
    for phase in (0, 1):
        for file, jobs in names.items():
            assert pipeline_job(project, jobs[phase], file).returncode == 0
    assert [line[3] for line in project.trace()] == ["8"] * 6
    assert [line[3] for line in project.trace("box_1-2")] == ["16"] * 6


def test_a_new_pipeline_moves_a_run_and_checks_it(project):
    [name] = render(project, nodes=[2])
    project.write("quit-at", 2)
    assert pipeline_job(project, name).returncode == 1
    project.remove("quit-at")
    [moved] = render(project, nodes=[1], phases=[{**PHASE, "lr": 0.2}])
    old = {"pipeline": "8", "JOBMATRIX_DIR": str(project.submission.directory)}
    assert "lr was 0.1" in pipeline_job(project, moved, **old).stdout
    assert pipeline_job(project, moved, JOBMATRIX_ACCEPT_CHANGES="1", **old).returncode == 0
    assert [line[4:] for line in project.trace("box_2")] == [["0.1", "2"]] * 2 + [["0.2", "1"]] * 2
