"""Generated files and template overrides from commit 07fe725."""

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


@pytest.fixture(autouse=True)
def _among_the_old_files(jobmatrix, tmp_path):
    shutil.copytree(FILES, tmp_path, dirs_exist_ok=True)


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
