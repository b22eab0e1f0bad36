"""A config that is not modelled still renders, when nothing needs an estimate."""

import pytest

SPEC = """\
version: 1
name: hybrid
model: MODEL
trainer: megatron
training: {tp: TP}
node_types: {DGXH100: {nodes: [2]}}
phases: [{name: main, seq_len: 4096, global_batch: 64, micro_batch: 2, lr: 3e-4, steps: 10}]
launch: {command: pretrain_mamba.py --num-layers 52 --hidden-size 4096}
"""


@pytest.fixture
def spec(write):
    write("config.json", '{"model_type": "nemotron_h", "num_hidden_layers": 52}')
    return lambda model="config.json", tp="2": write(
        "spec.yaml", SPEC.replace("MODEL", model).replace("TP", tp)
    )


@pytest.mark.parametrize("model", ["config.json", "{base: config.json}", "[config.json]"])
def test_it_is_solved_without_estimates_and_says_so(jobmatrix, spec, model):
    result = jobmatrix("plan", spec(model), "--format", "json")
    [job] = result.json["jobs"]
    assert (job["global_batch"], job["dp"], job["memory"], job["speed"]) == (64, 8, None, None)
    assert "config.json is not modelled, so there are no estimates" in result.out + result.err


def test_what_is_rendered_validates(jobmatrix, spec, write):
    result = jobmatrix("render", spec())
    assert result.status == 0
    assert "[unknown-architecture]" in result.err
    assert jobmatrix("validate", write("ci.yml", result.out), "--spec", spec()).status == 0


def test_auto_still_needs_a_shape(jobmatrix, spec):
    result = jobmatrix("render", spec(tp="auto"))
    assert result.status == 2
    assert "the architecture of config.json is not modelled" in result.err
