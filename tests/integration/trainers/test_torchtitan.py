"""torchtitan's own parsers accept the generated arguments, and end up with the solved job."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from matrix import load_spec, solve
from matrix.core.layout import AXIS_NAMES
from tests.conftest import ROOT
from tests.run.targets.scripts import started
from tests.specs import solved
from tests.trainers.recipes import RECIPES, assert_follows, probed_steps, solve_recipe

PARSER = Path(__file__).with_name("parse_with_torchtitan.py")
JOB_FIELDS = ("global_batch", "micro_batch", "seq_len", "dp")
TRAINING_KEYS = (*AXIS_NAMES, "dp_replicate", "sharding", "recompute", "precision")
TRAININGS = [
    {},
    {"tp": 2, "sharding": "zero2", "recompute": "none", "precision": "pure-bf16"},
    {"tp": 4, "recompute": "full", "precision": "fp32"},
]
DENSE_AXES = [
    {"pp": 2},
    {"pp": 2, "vpp": 2, "tp": 2},
    {"pp": 4, "vpp": 3},
    {"cp": 2, "tp": 2},
    {"dp_replicate": 2},
]
EXPERT_AXES = [{"ep": 8}, {"ep": 4, "tp": 2}]
# Every value here is one that the spec must beat, whether or not it mentions the setting.
RIVAL_CONFIG = """
    [training]
    local_batch_size = 7
    global_batch_size = 7
    dtype = "bfloat16"
    [optimizer]
    lr = 1.0
    [parallelism]
    tensor_parallel_degree = 8
    pipeline_parallel_degree = 2
    context_parallel_degree = 2
    data_parallel_shard_degree = 3
    pipeline_parallel_layers_per_stage = 5
    [lr_scheduler]
    warmup_steps = 3
    decay_ratio = 0.1
    decay_type = "sqrt"
    min_lr_factor = 0.7
"""


def installed(version):
    """`make integration` puts each release in a directory of its own."""
    paths = [ROOT / ".tools" / name for name in (f"torchtitan-{version}", "torchtitan-needs")]
    if not all(path.is_dir() for path in paths):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("torchtitan is not installed")
    return os.pathsep.join(map(str, paths))


def launched(solution, tmp_path):
    """Each job's arguments and environment, as the runner makes them."""
    starts = started(solution, directory=tmp_path, CHECKPOINT_DIR=str(tmp_path))
    for job, start in zip(solution, starts, strict=True):
        yield {"arguments": start.words[2:], "environment": start.variables, "gpus": job.gpus}


def parsed_by(version, jobs):
    result = subprocess.run(
        [sys.executable, PARSER, version[:3]],
        input=json.dumps(jobs),
        env={**os.environ, "PYTHONPATH": installed(version)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def assert_parsed_as_solved(version, solutions, tmp_path):
    jobs = [job for solution in solutions for job in launched(solution, tmp_path)]
    results = parsed_by(version, jobs)
    solved_jobs = [job for solution in solutions for job in solution]
    for job, parsed in zip(solved_jobs, results, strict=True):
        is_continued = any(other.continues and other.needs == job.name for other in solved_jobs)
        assert parsed == {
            **{key: getattr(job, key) for key in JOB_FIELDS},
            **{key: getattr(job.training, key) for key in TRAINING_KEYS},
            "steps": job.last_step,
            "lr": float(job.lr.value),
            "pipelined": job.gradient_steps if job.pp > 1 else 1,
            "checkpoints": bool(job.restarts) and [str(tmp_path), job.save_steps, is_continued],
            "warmup": job.first_step or parsed["warmup"],
        }


def matrix_of(trainer, arguments):
    phase = {"global_batch": 96, "lr": ["2e-4", "7e-4"], "seq_len": 1024, "steps": 11}
    phases = [
        {**phase, "name": str(number), "micro_batch": number + 1, "training": training}
        for number, training in enumerate(TRAININGS)
    ]
    solution = solved(
        trainer=trainer,
        node_types={"DGXH100": {"nodes": [1, 2]}},
        phases=phases,
        launch={"command": f"-m torchtitan.train {arguments}"},
    )
    assert len(solution) == 4 * len(TRAININGS)
    return solution


@pytest.mark.parametrize("version", ["0.2.0", "0.2.2"])
def test_0_2_takes_the_flags_over_its_config_file(version, write, tmp_path):
    config = write("rival.toml", RIVAL_CONFIG)
    arguments, narrow = (
        f"--job.config_file {config}",
        [{"precision": "fp8"}, {"precision": "mxfp8"}],
    )
    solutions = [
        matrix_of("torchtitan", arguments),
        with_axes("torchtitan", arguments, "llama3-8b", DENSE_AXES + narrow),
        with_axes("torchtitan", arguments, "qwen3-30b-a3b", EXPERT_AXES),
    ]
    assert_parsed_as_solved(version, solutions, tmp_path)


def test_0_4_takes_the_generated_recipe_over_its_own(tmp_path):
    # This recipe has tp 8, full recompute, and a batch and a rate of its own.
    recipe = "--module torchtitan_recipes.models.llama3 --config llama3_70b"
    experts = "--module torchtitan_recipes.tests.models.qwen3 --config qwen3_30b_a3b"
    solutions = [
        matrix_of("torchtitan-0.4", recipe),
        with_axes("torchtitan-0.4", recipe.replace("70b", "8b"), "llama3-8b", DENSE_AXES),
        with_axes("torchtitan-0.4", experts, "qwen3-30b-a3b", EXPERT_AXES),
        solve(load_spec("llama3-8b")),
    ]
    assert_parsed_as_solved("0.4.0", solutions, tmp_path)


def with_axes(trainer, arguments, model, trainings):
    """Each phase continues the one before."""
    phase = {"global_batch": 192, "lr": "2e-4", "seq_len": 1024, "steps": 11, "micro_batch": 2}
    solution = solved(
        trainer={"base": trainer, "fixed_on_resume": {}},
        model=model,
        node_types={"DGXB200": {"nodes": [2]}},
        phases=[
            {**phase, "name": str(number), "continues": number > 0, "training": training}
            for number, training in enumerate(trainings)
        ],
        slurm={"restarts": 2},
        launch={"command": f"-m torchtitan.train {arguments}"},
    )
    assert len(solution) == len(trainings), solution.problems
    return solution


@pytest.mark.parametrize("version", ["0.2.0", "0.2.2", "0.4.0"])
def test_its_scheduler_follows_the_schedule(version, write, tmp_path):
    trainer, arguments = "torchtitan", f"--job.config_file {write('rival.toml', RIVAL_CONFIG)}"
    if version == "0.4.0":
        trainer = "torchtitan-0.4"
        arguments = "--module torchtitan_recipes.models.llama3 --config llama3_8b"
    launch = {"command": f"-m torchtitan.train {arguments}", "keep_checkpoints": 3}
    jobs, asked = [], []
    for name, (schedule, (first, *later)) in RECIPES.items():
        if version == "0.2.0" and "across" in name:  # it cannot decay past its last step
            continue
        phases = [{**first, "init_from": "/my weights"}, *later]
        solution = solve_recipe(trainer, "", schedule, phases, launch=launch)
        for job, start in zip(solution, launched(solution, tmp_path / name), strict=True):
            jobs.append(job)
            asked.append({**start, "steps_done": probed_steps(job)})
    for job, answer in zip(jobs, parsed_by(version, asked), strict=True):
        assert_follows(job, answer["learning_rates"])
        assert (answer["keep"], answer["init_from"]) == (3, job.init_from)
