"""Have commit 07fe725 make the files that test_release.py opens.

Run it from the repository's root, with a checkout of that commit in OLD:

    PYTHONPATH=$OLD python tests/compatibility/record.py

The three specs and mistake.yml are its inputs. Nothing else in 07fe725/ is edited by hand.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import interface
import jinja2

import matrix
from matrix.check.rules import NAMES
from matrix.cli.main import run

OLD = Path(matrix.__file__).parent.parent
STEPS = "".join(f"jobmatrix: step={n} step_s={{0}} reserved_gib={{1}}\n" for n in (1, 2, 3, 4))
OOM = (
    "RuntimeError: CUDA out of memory. Tried to allocate 128.00 MiB (GPU 0; 15.78 GiB total "
    "capacity; 14.50 GiB already allocated; 12.00 MiB free; 14.70 GiB reserved in total by PyTorch)"
)


def jobmatrix(line):
    command = [sys.executable, "-m", "matrix", *line.split()]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def record_run(spec, job, log, trainer_output):
    """The log starts with the line that the job's own script prints."""
    with tempfile.TemporaryDirectory() as scripts:
        jobmatrix(f"render {spec}.yaml --format slurm -o {scripts}")
        name = matrix.solve(matrix.load_spec(f"{spec}.yaml"))[job].name
        script = Path(scripts, f"{name}.sbatch").read_text().partition('echo "$job_line"')[0]
        command = ["bash", "-c", f'JOBMATRIX_DIR={scripts}\n{script}\necho "$job_line"']
        output = subprocess.check_output(command, text=True)
    Path(log).write_text(f"{output.splitlines()[-1]}\n{trainer_output.strip()}\n")


def context_paths(value, path):
    """Jinja expressions for all that a template's context holds."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        yield from context_paths(value[0], f"{path}[0]")
    elif isinstance(value, dict) and not path.endswith(("variables", "exports", "environment")):
        for key, item in value.items():
            yield from context_paths(item, f"{path}.{key}".lstrip("."))
    else:
        yield path


def template_contexts():
    contexts, real = {}, jinja2.Template.new_context

    def spy(template, variables=None, *rest, **keywords):
        contexts.setdefault(template.name, sorted(context_paths(dict(variables), "")))
        return real(template, variables, *rest, **keywords)

    jinja2.Template.new_context = spy
    with tempfile.TemporaryDirectory() as scratch:
        run(["render", "pinned.yaml", "-o", f"{scratch}/ci.yml"])
        run(["render", "pinned.yaml", "--format", "slurm", "-o", f"{scratch}/slurm"])
    return {name: contexts[name] for name in ("pipeline.yml.j2", "job.sbatch.j2", "submit.sh.j2")}


def make_files():
    for stale in (*Path().glob("*.measurements.yaml"), *Path().glob("*.gitlab-ci.yml")):
        stale.unlink()
    jobmatrix("plan pinned.yaml --pin")
    Path("starter.yaml").write_text(jobmatrix("init").stdout)
    Path("imported.yaml").write_text(jobmatrix("import mistake.yml").stdout)
    record_run("phases", 1, "phases-oom.log", OOM)
    record_run("pinned", 0, "pinned.log", STEPS.format(31.5, 33.1))
    record_run("pinned", 0, "pinned-slow.log", STEPS.format(40.5, 33.1))
    record_run("weak", 1, "weak.log", STEPS.format(0.8, 21.5))
    for log, spec in (("phases-oom", "phases"), ("pinned", "pinned"), ("weak", "weak")):
        jobmatrix(f"diagnose {log}.log --record {spec}.yaml")
    jobmatrix("render phases.yaml -o phases.gitlab-ci.yml --style classic")
    jobmatrix("render pinned.yaml -o pinned.gitlab-ci.yml --style extends")
    jobmatrix("render weak.yaml --nodes 2 --format slurm -o slurm")
    shutil.copytree(OLD / "templates", "templates", dirs_exist_ok=True)


def describe():
    commands = {}
    for line in interface.COMMAND_LINES:
        result = jobmatrix(line)
        output = json.loads(result.stdout) if "--format" in line else None
        commands[line] = {"status": result.returncode, "keys": sorted(interface.json_keys(output))}
    catalog = json.loads(jobmatrix("list --format json").stdout)
    return {
        "signatures": interface.signatures(),
        "attributes": interface.attributes(),
        "job": interface.plain_fields(matrix.solve(matrix.load_spec("phases.yaml"))[-1]),
        "flags": interface.flags(),
        "commands": commands,
        "csv": jobmatrix("plan weak.yaml --format csv").stdout.splitlines()[0].split(","),
        "rules": NAMES,
        "catalog": {kind: [row["name"] for row in rows] for kind, rows in catalog.items()},
        "spec_keys": sorted(interface.spec_keys(json.loads(jobmatrix("schema").stdout))),
        "plans": {
            spec: interface.solved(jobmatrix(f"plan {spec}.yaml --format json").stdout)
            for spec in (*interface.SPECS, "imported")
        },
        "blocks": {
            path.name: re.findall(r"{% block (\w+)", path.read_text())
            for path in sorted(Path("templates").glob("*.j2"))
        },
        "contexts": template_contexts(),
    }


if __name__ == "__main__":
    os.chdir(Path(__file__).parent / "07fe725")
    make_files()
    # One entry a line: short, and still readable in a diff.
    sections = (
        f"{json.dumps(section)}: {{\n"
        + ",\n".join(f"  {json.dumps(key)}: {json.dumps(item)}" for key, item in value.items())
        + "\n}"
        if isinstance(value, dict)
        else f"{json.dumps(section)}: {json.dumps(value)}"
        for section, value in describe().items()
    )
    Path("interface.json").write_text("{\n" + ",\n".join(sections) + "\n}\n")
