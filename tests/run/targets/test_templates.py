import pytest
import yaml

from tests.specs import ci_jobs

EXTENDS = '{% extends "builtin/pipeline.yml.j2" %}\n'


def test_a_block_can_be_overridden(jobmatrix, write):
    write(
        "mine/pipeline.yml.j2",
        EXTENDS + "{% block job %}\n{{ super() }}  retry: 1\n{% endblock %}\n",
    )
    result = jobmatrix("render", "bert", "--templates", "mine")
    assert yaml.safe_load(result.out)["bert--DGX1"]["retry"] == 1
    assert "--templates mine" in result.out


@pytest.mark.parametrize(
    "blocks",
    [
        {"top": ".mine: {retry: 2}", "job": "  extends: .mine"},
        {"top": ".mine: {retry: 2}", "node_type": "  extends: .mine"},
        {"top": ".mine: {retry: 2}", "shared": "  extends: .mine"},
        {"artifacts": "  retry: &tries 2", "job": "  retry: *tries"},
    ],
)
def test_a_block_s_own_extends_or_anchor_costs_no_job_its_script(jobmatrix, write, blocks):
    text = "".join(
        f"{{% block {name} %}}{{{{ super() }}}}{line}\n{{% endblock %}}\n"
        for name, line in blocks.items()
    )
    write("mine/pipeline.yml.j2", EXTENDS + text)
    jobs = ci_jobs(yaml.safe_load(jobmatrix("render", "bert", "--templates", "mine").out))
    assert {(job["retry"], "script" in job) for job in jobs.values()} == {(2, True)}


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("\n{{ nmae }}", "j2:2: error: 'nmae' is undefined"),
        ("\n\n{% if %}", "j2:3: error:"),
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{{ cycler.__init__.__globals__ }}", "unsafe"),
        ("{{ jobs.clear() }}", "unsafe"),
        ("{% include '../secret' %}", "no template"),
        ("{% include 'link' %}", "no template"),
        ("{{ 'x' * 10**12 }}", "too large"),
        ("{{ 9**999999 }}", "too large"),
        ("{{ 1 / 0 }}", "division by zero"),
        ('{% extends "pipeline.yml.j2" %}', "includes itself"),
        ("a: [", "broken YAML"),
    ],
)
def test_a_bad_template_gets_a_message(jobmatrix, write, template, expected):
    path = write("mine/pipeline.yml.j2", "")
    path.write_text(template)
    path.with_name("link").symlink_to(write("secret", "hidden: 1"))
    result = jobmatrix("render", "bert", "--templates", "mine")
    assert (result.status, result.out) == (2, "")
    assert expected in result.err


def test_a_directory_without_templates_is_a_mistake(jobmatrix):
    assert "pipeline.yml.j2" in jobmatrix("render", "bert", "--templates", ".").err


@pytest.mark.parametrize("name", ["train.bash.j2", "job.sbatch.j2", "bash/follow.bash"])
def test_a_template_that_is_no_longer_used_is_an_error(jobmatrix, write, name):
    write("mine/pipeline.yml.j2", EXTENDS)
    write(f"mine/{name}", "exec srun python train.py\n")
    result = jobmatrix("render", "bert", "--templates", "mine")
    assert result.status == 2
    assert f"{name}: error: this template is no longer used" in result.err
