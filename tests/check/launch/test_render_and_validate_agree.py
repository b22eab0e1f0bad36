"""`render` and `validate` put one script to the same checks."""

import random

import pytest

from matrix import api
from matrix.check.launch.shared import RULES
from matrix.check.launch.solution import check_launch
from matrix.check.validator.validate import validate
from matrix.text.problem import NoSolution
from tests.specs import solved

PHASE = {"global_batch": 512, "micro_batch": 2, "max_micro_batch": None, "steps": 1000}
FLAGS = "--micro-batch-size 2 --lr 1e-3 --train-iters 1000"


def random_script(rng, nodes):
    """A script for the job of PHASE. Each of its parts is right more often than not."""

    def usually(right, *wrong):
        return right if rng.random() < 0.8 else rng.choice(wrong)

    told = usually(nodes, nodes + 2, nodes - 1)
    rank = usually("", "$SLURM_PROCID", str(nodes + 5))
    launcher = rng.choice(["torchrun", "accelerate", "python"])
    if launcher == "torchrun":
        start = f"torchrun --nnodes {told} --nproc_per_node {usually(8, 4, 16)}"
        start += f" --node_rank {rank}" if rank else ""
    elif launcher == "accelerate":
        start = f"accelerate launch --num_machines {told} --num_processes {usually(8 * nodes, 8)}"
        start += f" --machine_rank {rank}" if rank else ""
    else:
        start = "python"
    srun = "srun" if launcher == "python" else usually("srun", "", "srun --ntasks-per-node=8")
    batch = usually(
        "--global-batch-size 512",
        "--global-batch-size 512 --rampup-batch-size 72 8 1000",
        "--step-batch-size-schedule '0:72 1B:512'",
    )
    schedule = usually("", "--lr-decay-iters 100", "--lr-warmup-iters 2000")
    floor = usually("--min-lr 1e-4", "--min-lr 2e-3")
    return (
        f"#!/bin/bash\n#SBATCH --nodes={nodes} --gpus-per-node=8 --signal=USR1@60\n"
        f"#SBATCH --ntasks-per-node={8 if launcher == 'python' else 1}\n"
        f"{srun} {start} \\\n  pretrain_gpt.py {FLAGS} --fp16 \\\n"
        f"  {batch} \\\n  {schedule} \\\n  {floor}\n"
    )


def shared(problems):
    return {
        (p.rule, p.location.line, p.location.column, p.message): p
        for p in problems
        if p.rule in RULES
    }


def test_render_and_validate_give_the_same_problems(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, rules, silent = random.Random(7), set(), 0
    solutions = {
        nodes: solved(PHASE, {"nodes": [nodes]}, trainer="megatron", launch={"script": "run.sub"})
        for nodes in (2, 4)
    }
    for _ in range(120):
        nodes = rng.choice([2, 4])
        text = random_script(rng, nodes)
        path = write("run.sub", text)
        rendered = shared(check_launch(solutions[nodes]))
        validated = shared(validate(path, trainer="megatron").problems)
        if any(p.rule == "allocation" for p in rendered.values()):
            # On other ranks dp is another, so validate has no sure batch to divide.
            rendered, validated = (
                {key: p for key, p in each.items() if p.rule != "batch-schedule"}
                for each in (rendered, validated)
            )
        assert rendered.keys() == validated.keys(), text
        for key, problem in validated.items():
            # Idle GPUs may be meant by hand, but they change the batch of a solved job.
            expected = "error" if "stay idle" in problem.hint else problem.severity
            assert rendered[key].severity == expected, text
        rules |= {problem.rule for problem in rendered.values()}
        silent += not rendered
    assert rules == set(RULES)
    assert silent > 10


def test_the_librarys_render_applies_them_too(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("run.sub", "srun torchrun --nnodes 4 --nproc_per_node 8 train.py\n")
    with pytest.raises(NoSolution, match="torchrun is told 4 nodes, but the job has 2"):
        api.render(solved(node={"nodes": [2]}, launch={"script": "run.sub"}))


def test_a_comment_in_the_script_silences_a_rule_in_both(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    solution = solved(PHASE, trainer="megatron", launch={"script": "run.sub"})
    start = f"srun python t.py {FLAGS} --global-batch-size 512 --min-lr 1\n"
    for comment, count in (("", 1), ("# jobmatrix: ignore lr-schedule\n", 0)):
        path = write("run.sub", comment + start)
        assert len(shared(check_launch(solution))) == len(shared(validate(path).problems)) == count
