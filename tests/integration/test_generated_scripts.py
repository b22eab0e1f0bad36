"""Generated scripts under shellcheck, and their flags under the trainer's own parser."""

import subprocess

import pytest
import yaml

from matrix import load_spec, render, solve
from matrix.catalog.lookup import workload_names
from matrix.catalog.trainers import all_trainers, find_trainer
from matrix.run.targets import slurm
from matrix.run.targets.generated import Options
from tests.conftest import ROOT
from tests.run.targets.scripts import flags
from tests.specs import solved

ONE_NODE = {"DGXA100": {"nodes": [1]}}
PHASE = {"name": "1", "global_batch": 64, "lr": "1e-3", "seq_len": 128, "steps": 9}


def solutions():
    for name in (*workload_names(), ROOT / "examples/cpu/spec.yaml"):
        yield solve(load_spec(name))
    launch = {
        "command": ["train.py", "a=b,c", "$(d)", "--module", "m", "--config", "c"],
        "setup": ["module load cuda"],
        "container": {"image": "image.sqsh", "mounts": ["$DATA:/data"]},
    }
    second = {**PHASE, "name": "2", "lr": [".002", "3e-3"], "training": {"precision": "fp32"}}
    for trainer in all_trainers():
        yield solved(
            trainer=trainer.name,
            node_types=ONE_NODE,
            phases=[{**phase, "micro_batch": 8} for phase in (PHASE, second)],
            variables={"A": "it's $(a), `b`", "B": {"value": "$A/c", "expand": True}},
            launch=launch,
        )
    for restarts in (0, 2):
        phases = [{**PHASE, "micro_batch": 8}, {**second, "micro_batch": 8, "continues": True}]
        phases[1].pop("training")
        yield solved(
            trainer="megatron", phases=phases, node_types=ONE_NODE, slurm={"restarts": restarts}
        )


def scripts(solution):
    yield from slurm.files(solution, Options("jobmatrix render")).values()
    *_, shared = yaml.safe_load(render(solution)).values()
    for keyword in ("script", "after_script"):
        yield "#!/bin/bash\n" + "\n".join(shared[keyword])


def shellcheck(require, *arguments):
    command = [require("shellcheck"), "--format=gcc", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (result.stdout, result.stderr, result.returncode) == ("", "", 0), result.stdout


def test_shellcheck_passes_on_every_generated_script(require, write):
    texts = dict.fromkeys(text for solution in solutions() for text in scripts(solution))
    assert len(texts) > 100
    shellcheck(require, *(write(f"{number}.sh", text) for number, text in enumerate(texts)))


@pytest.mark.parametrize("key", ["precision", "optimizer", "recompute", "sharding"])
def test_transformers_parses_the_hf_flags(require, key):
    require("transformers")
    from transformers import HfArgumentParser, TrainingArguments
    from transformers.training_args import OptimizerNames

    phases = [
        {**PHASE, "name": value, "micro_batch": 2, "training": {key: value}}
        for value in find_trainer("hf").choices(key)
    ]
    launch = {"command": 't.py --dtype "$PRECISION"'}  # the Trainer has no flag for pure-bf16
    solution = solved(trainer="hf", node_types=ONE_NODE, phases=phases, launch=launch)
    assert len(solution) == len(phases)
    parser = HfArgumentParser(TrainingArguments, allow_abbrev=False)
    for words in flags(solution).values():
        parsed = parser.parse_args(words)
        assert (parsed.per_device_train_batch_size, parsed.gradient_accumulation_steps) == (2, 4)
        assert (parsed.learning_rate, parsed.max_steps) == (1e-3, 9)
        assert OptimizerNames(parsed.optim)
