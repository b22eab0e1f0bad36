import json
from pathlib import Path

import pytest
import yaml

from matrix import render, solve
from matrix.check.importer.importing import import_matrix
from matrix.check.infer.settings import Options
from matrix.plan.spec.load import load_spec
from matrix.text.problem import JobmatrixError
from matrix.text.source import Source
from tests.matrices import MEGATRON, bert, check, job
from tests.specs import HOSTILE, load

CLEAN = Path(__file__).parent.parent / "validator/clean"


def imported(text, workload=None):
    return import_matrix(Source("ci.yml", text), Options(), workload)


def warnings(result):
    return [problem for problem in result.problems if problem.severity != "note"]


def assert_round_trip(text):
    """Judged here again, apart from the importer's own proof."""
    result = imported(text)
    assert (result.same, [p for p in warnings(result) if p.rule != "import-uneven"]) == (
        result.jobs,
        [],
    )
    solved = solve(load(result.text))
    assert {(job.nodes, job.split) for job in solved} <= {
        (job.nodes, job.split) for job in check(text).jobs
    }
    assert len(solved) == result.jobs
    return yaml.safe_load(result.text)


@pytest.mark.parametrize("trainer", ["nvidia-bert", "nvidia-bert-tf", "hf", "megatron", "nanogpt"])
def test_the_bert_matrix(trainer):
    spec = assert_round_trip(bert(trainer))
    assert (spec["trainer"], spec["launch"]) == (trainer, {"script": "run.sub"})
    assert spec["node_types"]["DGX1"] == {
        "nodes": [1, 4, 16],
        "tags": ["dgx1"],
        "variables": {"QUEUE": "small"},
    }
    assert [phase["max_micro_batch"] for phase in spec["phases"]] == [
        {"DGX1": 16, "DGX2": 64},
        {"DGX1": 4, "DGX2": 8},
    ]


def test_the_names_come_back_too():
    assert [job.name for job in solve(load(imported(bert()).text))] == [
        job.name for job in check(bert()).jobs
    ]


@pytest.mark.parametrize("path", sorted(CLEAN.iterdir()), ids=lambda path: path.stem)
def test_clean_files(path):
    result = imported(path.read_text())
    assert len(solve(load(result.text))) >= result.same > 0
    assert result.same == result.jobs or warnings(result)


@pytest.mark.parametrize(
    "name",
    ["weak-scaling-linear", "weak-scaling-sqrt", "one-larger-batch", "sweep-unnamed"],
)
def test_sweeps_and_scaling_rules_round_trip(name):
    assert_round_trip((CLEAN / f"{name}.yml").read_text())


def test_a_pipeline_that_starts_the_trainer_itself_keeps_its_command():
    result = imported((CLEAN / "jacamar.yml").read_text())
    command = 'train.py --global-batch-size "$GBS" --micro-batch-size "$MBS" --lr "$LR"'
    assert (result.same, yaml.safe_load(result.text)["launch"]["command"]) == (5, command)
    assert "sbatch's --account" in " ".join(problem.message for problem in warnings(result))


def test_a_pipelines_variables_image_and_first_lines_go_with_its_command():
    result = imported(f"""\
train:
  image: torch:1
  variables: {{DATA: /data}}
  before_script: [pip install wandb]
  script: torchrun --nproc_per_node 8 {MEGATRON} --data $DATA/web
""")
    spec = yaml.safe_load(result.text)
    assert (result.same, warnings(result), spec["variables"]) == (1, [], {"DATA": "/data"})
    assert spec["launch"]["command"].endswith('--data "$DATA/web"')
    assert spec["launch"]["setup"] == ["pip install wandb"]
    assert spec["launch"]["container"] == {"image": "torch:1"}


def test_weak_scaling_is_said_as_such():
    [phase] = yaml.safe_load(imported((CLEAN / "weak-scaling-linear.yml").read_text()).text)[
        "phases"
    ]
    assert (phase["per_gpu_batch"], phase["lr"], phase["lr_scaling"]) == (
        32,
        "0.1",
        {"rule": "linear", "base_batch": 256},
    )


@pytest.mark.parametrize("workload", ["gpt2", "llama2-70b", "llama3-8b", "xlnet", "googlenet"])
def test_what_render_writes(workload):
    assert_round_trip(render(solve(load_spec(workload))))


def test_a_gap_and_a_smaller_micro_batch_are_kept():
    changes = {"bert--DGX2_64x16x8x4": None, "bert--DGX1": {"GRADIENT_STEPS": 1024}}
    spec = assert_round_trip(bert(changes=changes))
    assert spec["exclude"] == [{"phase": "2", "node_type": "DGX2", "nodes": 64}]
    assert spec["pinned"] == [{"phase": "1", "node_type": "DGX1", "nodes": [1], "micro_batch": 8}]


@pytest.mark.parametrize(
    "change",
    [{"BATCHSIZE": 4096}, {"LR": "6e-2"}, {"NNODES": 2}, {"GRADIENT_STEPS": 127}, {"LR": None}],
)
def test_an_outlier_is_told_and_not_baked_in(change):
    result = imported(bert(changes={"bert--DGX1_4x8x16x128": change}))
    assert [problem.job for problem in warnings(result)] == ["bert--DGX1_4x8x16x128"]
    assert yaml.safe_load(result.text) == yaml.safe_load(imported(bert()).text)


def test_what_is_left_out_is_listed():
    other = job("gpt", GBS=64, MBS=1, LR="1e-4") + "lint: {script: ruff}\n"
    text = (
        bert(changes={"bert--DGX1": {"SEED": 1}}).replace("  script:", "  image: cuda\n  script:")
        + other
    )
    told = " ".join(problem.message for problem in imported(text).problems)
    assert all(word in told for word in ("lint", "gpt", "SEED", "image"))
    assert yaml.safe_load(imported(text, "gpt").text)["trainer"] == "megatron"


def test_text_stays_text():
    note = HOSTILE.replace("$", "").replace("%", "")
    text = (
        job(BATCHSIZE=8, GRADIENT_STEPS=1, LR="1e-3", DATA="$HOME/x")
        + f"    'OFF': 'no'\n    NOTE: {json.dumps(note)}\n"
    )
    [solved] = solve(load(imported(text).text))
    assert [solved.variables[name] for name in ("NOTE", "OFF", "DATA")] == [note, "no", "$HOME/x"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("lint: {script: ruff}", "no training job"),
        (job(NODE_TYPE=None, BATCHSIZE=8, GRADIENT_STEPS=1, LR=1), "--gpus-per-node"),
    ],
)
def test_nothing_to_import(text, reason):
    with pytest.raises(JobmatrixError, match=reason):
        imported(text)


def test_variables_expand_as_they_did():
    variables = """\
    PRICE: a$$HOME
    RAW: {value: $HOME, expand: false}
    ROOT: /runs
    OUT: $ROOT/$NNODES/$CI_JOB_ID
"""
    text = "".join(job(f"t-n{n}", NNODES=n, GBS=64, MBS=1, LR="1e-3") + variables for n in (1, 2))
    text = text.replace("NNODES", "NUM_NODES")
    rendered = check(render(solve(load(imported(text).text))))
    assert rendered.jobs[1].variables["OUT"] == "/runs/2/$CI_JOB_ID"
    written = yaml.safe_load(imported(text).text)["variables"]
    assert [written[name]["value"] for name in ("PRICE", "RAW")] == ["a$$HOME", "$$HOME"]


def test_a_job_that_cannot_run_is_left_out_so_that_the_spec_renders():
    result = imported("".join(job(f"t-n{n}", NNODES=n, GBS=64, MBS=1, LR=1) for n in (1, 2, 3, 4)))
    [warning] = warnings(result)
    assert (warning.job, "64 does not divide among 24" in warning.message) == ("t-n3", True)
    assert [job.nodes for job in solve(load(result.text))] == [1, 2, 4]


def test_a_job_that_may_be_meant_to_differ_keeps_its_batch():
    batches = {1: 128, 2: 256, 4: 512, 8: 1024, 16: 1024}  # weak scaling, up to a largest batch
    text = "".join(job(f"gpt-n{n}", NNODES=n, GBS=b, MBS=2, LR="1e-4") for n, b in batches.items())
    result = imported(text)
    assert {job.nodes: job.global_batch for job in solve(load(result.text))} == batches
    assert "phase 1 has per_gpu_batch 8 and 16, but not each on every size" in [
        problem.message for problem in result.problems
    ]
