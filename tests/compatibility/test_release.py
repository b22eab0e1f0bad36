"""What was made with commit 07fe725, or written against it, still works. Additions are fine."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

import matrix
from tests.compatibility import interface

FILES = Path(__file__).parent / "07fe725"
OLD = json.loads((FILES / "interface.json").read_text(encoding="utf-8"))
TEMPLATES = sorted(str(p.relative_to(FILES / "templates")) for p in FILES.glob("templates/**/*.*"))
RUNS = {"phases": "phases-oom.log", "pinned": "pinned.log", "weak": "weak.log"}


@pytest.fixture(autouse=True)
def _among_the_old_files(jobmatrix, tmp_path):
    shutil.copytree(FILES, tmp_path, dirs_exist_ok=True)


def missing(old, new):
    return [item for item in old if item not in new]


# The docs show how to read a Job, but never how to build one.
@pytest.mark.parametrize("name", [name for name in OLD["signatures"] if name != "Job"])
def test_an_exported_name_takes_the_same_arguments(name):
    assert name in matrix.__all__
    old, new = OLD["signatures"][name], interface.parameters(getattr(matrix, name))
    positional = [p["name"] for p in old if p["positional"]]
    assert [p["name"] for p in new if p["positional"]][: len(positional)] == positional
    assert missing([p["name"] for p in old], [p["name"] for p in new]) == []
    required = [p["name"] for p in old if p["required"]]
    assert missing([p["name"] for p in new if p["required"]], required) == []


def test_exported_objects_have_their_attributes():
    examples = interface.examples()
    lost = [
        f"{name}.{key}"
        for name, keys in OLD["attributes"].items()
        for key in keys
        if not hasattr(examples[name], key)
    ]
    assert lost == []


def test_a_job_has_the_same_values():
    job = matrix.solve(matrix.load_spec("phases.yaml"))[-1]
    assert {name: getattr(job, name) for name in OLD["job"]} == OLD["job"]


def test_every_command_has_its_flags():
    flags = interface.flags()
    lost = {name: gone for name, old in OLD["flags"].items() if (gone := missing(old, flags[name]))}
    assert lost == {}


@pytest.mark.parametrize("line", OLD["commands"])
def test_a_command_gives_its_exit_status_and_json_keys(jobmatrix, line):
    result, old = jobmatrix(*line.split()), OLD["commands"][line]
    assert result.status == old["status"], result.err
    if old["keys"]:
        assert missing(old["keys"], interface.json_keys(result.json)) == []


def test_csv_columns_keep_their_names(jobmatrix):
    header = jobmatrix("plan", "weak.yaml", "--format", "csv").out.splitlines()[0]
    assert missing(OLD["csv"], header.split(",")) == []


def test_rules_keep_their_names(jobmatrix):
    result = jobmatrix("validate", "mistake.yml", "--ignore", ",".join(OLD["rules"]))
    assert result.status == 0, result.err


def test_the_catalog_keeps_its_names(jobmatrix):
    catalog = jobmatrix("list", "--format", "json").json
    for kind, names in OLD["catalog"].items():
        assert missing(names, [row["name"] for row in catalog[kind]]) == []


def test_the_schema_has_every_spec_key(jobmatrix):
    assert missing(OLD["spec_keys"], interface.spec_keys(jobmatrix("schema").json)) == []


@pytest.mark.parametrize("spec", OLD["plans"])
def test_a_spec_with_its_pins_and_measurements_gives_the_same_jobs(jobmatrix, spec):
    result = jobmatrix("plan", f"{spec}.yaml", "--format", "json")
    assert result.status == 0
    assert interface.solved(result.out) == OLD["plans"][spec]


def test_the_starter_spec_renders(jobmatrix):
    assert jobmatrix("render", "starter.yaml").status == 0


@pytest.mark.parametrize(("spec", "log"), RUNS.items())
def test_a_recorded_log_is_not_recorded_twice(jobmatrix, spec, log):
    path = Path(f"{spec}.measurements.yaml")
    assert jobmatrix("diagnose", log, "--record", f"{spec}.yaml").status == 0
    assert path.read_bytes() == (FILES / path).read_bytes()


@pytest.mark.parametrize(("spec", "log"), RUNS.items())
def test_a_log_still_names_its_job(jobmatrix, spec, log):
    path = Path(f"{spec}.measurements.yaml")
    path.unlink()
    assert jobmatrix("diagnose", log, "--record", f"{spec}.yaml").status == 0
    assert path.exists()
    plan = jobmatrix("plan", f"{spec}.yaml", "--format", "json")
    assert interface.solved(plan.out) == OLD["plans"][spec]


@pytest.mark.parametrize("spec", ["phases", "pinned"])
def test_a_rendered_pipeline_validates_and_is_replaced_without_force(jobmatrix, spec):
    path = f"{spec}.gitlab-ci.yml"
    report = jobmatrix("validate", path, "--spec", f"{spec}.yaml", "--format", "json")
    assert report.status == 0, report.out
    keys = ("name", "global_batch", "micro_batch", "lr", "tp", "pp")
    found, expected = (
        [[job[key] for key in keys] for job in jobs]
        for jobs in (report.json["jobs"], OLD["plans"][spec])
    )
    assert found == expected
    assert jobmatrix("render", f"{spec}.yaml", "-o", path).status == 0


def test_rendered_scripts_are_replaced_without_force(jobmatrix):
    command = ("render", "weak.yaml", "--nodes", "1", "--format", "slurm", "-o", "slurm")
    assert jobmatrix(*command).status == 0
    assert sorted(p.name for p in Path("slurm").iterdir()) == [
        "submit.sh",
        "weak--lab_zero2.sbatch",
    ]


def render_with(jobmatrix, templates, spec="pinned"):
    """The text of both formats, once each has been checked as YAML or as bash."""
    command = ("render", f"{spec}.yaml", "--templates", templates)
    for more in (("-o", f"{spec}.yml"), ("--format", "slurm", "-o", spec)):
        result = jobmatrix(*command, *more)
        assert result.status == 0, result.err
    report = matrix.validate(f"{spec}.yml")
    assert [(job.name, job.global_batch) for job in report.jobs] == [
        (job["name"], job["global_batch"]) for job in OLD["plans"][spec]
    ]
    scripts = "".join(path.read_text() for path in sorted(Path(spec).iterdir()))
    subprocess.run(["bash", "-n"], input=scripts, text=True, check=True)
    return Path(f"{spec}.yml").read_text() + scripts


@pytest.mark.parametrize("template", TEMPLATES)
def test_an_edited_copy_of_a_template_is_used(jobmatrix, template):
    text = Path("templates", template).read_text()
    interface.write_override("mine", template, f"# my own copy\n{text}")
    spec = "phases" if template == "bash/branch.bash" else "pinned"
    assert "# my own copy\n" in render_with(jobmatrix, "mine", spec)


@pytest.mark.parametrize("spec", ["phases", "pinned"])
def test_a_copy_of_all_templates_renders(jobmatrix, spec):
    assert "sbatch" in render_with(jobmatrix, "templates", spec)


@pytest.mark.parametrize("template", [name for name, blocks in OLD["blocks"].items() if blocks])
def test_every_block_can_be_extended(jobmatrix, template):
    blocks = OLD["blocks"][template]
    text = f'{{% extends "builtin/{template}" %}}\n' + "".join(
        f"{{% block {name} %}}\n{{{{ super() }}}}# end of {name}\n{{% endblock %}}\n"
        for name in blocks
    )
    interface.write_override("mine", template, text)
    output = render_with(jobmatrix, "mine")
    assert [name for name in blocks if f"# end of {name}\n" not in output] == []


def test_blocks_add_keys_where_they_did(jobmatrix):
    text = """{% extends "builtin/pipeline.yml.j2" %}
{% block top %}
workflow: {name: {{ name | yaml }}}
{% endblock %}
{% block shared %}
{{ super() }}  retry: 2
{% endblock %}
{% block node_type %}
{{ super() }}  resource_group: {{ node.name | key }}
{% endblock %}
{% block job %}
{{ super() }}    # {{ job.name | shell }} {{ node.anchor }}
  environment: {{ (job.phase ~ "-" ~ job.nodes) | variable }}
{% endblock %}
"""
    interface.write_override("mine", "pipeline.yml.j2", text)
    render_with(jobmatrix, "mine")
    pipeline = yaml.safe_load(Path("pinned.yml").read_text())
    job = pipeline[OLD["plans"]["pinned"][0]["name"]]
    assert pipeline["workflow"] == {"name": "pinned"}
    assert (job["retry"], job["resource_group"], job["environment"]) == (
        2,
        "DGXA100-40GB",
        "main-1",
    )


@pytest.mark.parametrize("template", OLD["contexts"])
def test_a_template_gets_all_of_its_context(jobmatrix, template):
    probes = "".join(
        f"{{% if {path} is undefined %}}# LOST {path}\n{{% endif %}}\n"
        for path in OLD["contexts"][template]
    )
    text = f'{probes}# probed\n{{% include "builtin/{template}" %}}'
    interface.write_override("mine", template, text)
    lines = render_with(jobmatrix, "mine").splitlines()
    assert "# probed" in lines
    assert [line for line in lines if "# LOST" in line] == []
