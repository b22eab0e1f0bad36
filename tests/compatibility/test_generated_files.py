"""Generated files and template overrides from commit 07fe725."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

import matrix

FILES = Path(__file__).parent / "07fe725"
OLD = json.loads((FILES / "interface.json").read_text(encoding="utf-8"))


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
        ".jobmatrix",
        "submit.sh",
        "weak--lab_zero2.sbatch",
    ]


def render_with(jobmatrix, templates):
    """The pipeline's text, once its jobs have been read back."""
    result = jobmatrix("render", "pinned.yaml", "--templates", templates, "-o", "pinned.yml")
    assert result.status == 0, result.err
    assert [(job.name, job.global_batch) for job in matrix.validate("pinned.yml").jobs] == [
        (job["name"], job["global_batch"]) for job in OLD["plans"]["pinned"]
    ]
    return Path("pinned.yml").read_text()


def test_a_copy_of_the_old_pipeline_template_is_refused(jobmatrix):
    result = jobmatrix("render", "pinned.yaml", "--templates", "templates")
    assert (result.status, result.out) == (2, "")
    assert "pipeline.yml.j2:" in result.err


def test_every_block_can_be_extended(jobmatrix, write):
    blocks = ("top", "shared", "node_type", "job", "script", "after_script", "artifacts")
    text = '{% extends "builtin/pipeline.yml.j2" %}\n' + "".join(
        f"{{% block {name} %}}\n{{{{ super() }}}}# end of {name}\n{{% endblock %}}\n"
        for name in blocks
    )
    write("mine/pipeline.yml.j2", text)
    output = render_with(jobmatrix, "mine")
    assert [name for name in blocks if f"# end of {name}\n" not in output] == []


def test_blocks_add_keys_where_they_did(jobmatrix, write):
    text = """{% extends "builtin/pipeline.yml.j2" %}
{% block top %}
workflow: {name: pinned}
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
    write("mine/pipeline.yml.j2", text)
    render_with(jobmatrix, "mine")
    pipeline = yaml.safe_load(Path("pinned.yml").read_text())
    job = pipeline[OLD["plans"]["pinned"][0]["name"]]
    assert pipeline["workflow"] == {"name": "pinned"}
    assert (job["retry"], job["resource_group"], job["environment"]) == (
        2,
        "DGXA100-40GB",
        "main-1",
    )
