"""Hand-written matrices for tests, built from the figures of NVIDIA's BERT recipe."""

import textwrap
from decimal import Decimal

from matrix.check.validator.validate import validate
from matrix.text.source import Source

GPUS = {"DGX1": 8, "DGX2": 16}
TEMPLATES = """\
.cluster: &CLUSTER
  script: sbatch run.sub
.dgx1: &DGX1
  tags: [dgx1]
  variables: &DGX1_VARS {QUEUE: small}
.dgx2: &DGX2
  tags: [dgx2]
  variables: &DGX2_VARS {QUEUE: large}
"""
PASSING_ON = TEMPLATES.replace(
    "run.sub", "-N $NNODES run.sub --train_batch_size ${BATCHSIZE} --learning_rate $LR"
)
# The global batch, the rate, and the micro batch on each node type.
PHASES = {
    1: (65536, "6e-3", {"DGX1": 16, "DGX2": 64}),
    2: (32768, "4e-3", {"DGX1": 4, "DGX2": 8}),
}
SIZES = (
    ("DGX1", 1),
    ("DGX1", 4),
    ("DGX1", 16),
    ("DGX2", 1),
    ("DGX2", 4),
    ("DGX2", 16),
    ("DGX2", 64),
)


def _settings(trainer, micro, steps, dp, lr):
    batch = micro * steps * dp
    return {
        "nvidia-bert": {"BATCHSIZE": micro * steps, "LR": lr, "GRADIENT_STEPS": steps},
        "nvidia-bert-tf": {
            "BATCHSIZE": micro,
            "LEARNING_RATE": f"{Decimal(lr) / dp:e}",
            "NUM_ACCUMULATION_STEPS": steps,
        },
        "hf": {
            "PER_DEVICE_TRAIN_BATCH_SIZE": micro,
            "GRADIENT_ACCUMULATION_STEPS": steps,
            "LEARNING_RATE": lr,
        },
        "megatron": {"GBS": batch, "MBS": micro, "LR": lr, "SEQ_LEN": 128},
        "nanogpt": {"BATCH_SIZE": micro, "GRADIENT_ACCUMULATION_STEPS": steps * dp, "LR": lr},
        "deepspeed": {
            "TRAIN_BATCH_SIZE": batch,
            "TRAIN_MICRO_BATCH_SIZE_PER_GPU": micro,
            "GRADIENT_ACCUMULATION_STEPS": steps,
            "LR": lr,
        },
    }[trainer]


def bert_jobs(trainer="nvidia-bert"):
    """Each job's comment, node type and variables, by name."""
    jobs = {}
    for phase, (batch, lr, micro_batches) in PHASES.items():
        for node, nodes in SIZES:
            dp, micro = nodes * GPUS[node], micro_batches[node]
            steps = batch // dp // micro
            size = f"_{nodes}x{GPUS[node]}x{micro}" + f"x{steps}" * (steps > 1)
            if trainer == "nvidia-bert-tf":
                size = f"_n{nodes}" + "p2" * (phase == 2)
            name = f"bert--{node}" + size * ((phase, nodes) != (1, 1))
            settings = _settings(trainer, micro, steps, dp, lr)
            variables = {"NNODES": nodes, **settings, "PHASE": phase}
            jobs[name] = (f"#{nodes} {node} phase{phase}", node, variables)
    return jobs


def bert(trainer="nvidia-bert", changes=None, head=TEMPLATES):
    """The 14 jobs. `changes` lays variables over a job's; None drops a variable or the job."""
    lines = [head] if head else []
    for name, (comment, node, variables) in bert_jobs(trainer).items():
        if (change := (changes or {}).get(name, {})) is not None:
            lines += [comment, f"{name}:", "  <<: *CLUSTER", f"  <<: *{node}", "  variables:"]
            lines.append(f"    <<: *{node}_VARS")
            given = {**variables, **change}.items()
            lines += [f'    {key}: "{value}"' for key, value in given if value is not None]
            lines.append("")
    return "\n".join(lines)


def job(name="train", script="sbatch run.sub", **variables):
    """One job on DGX1 nodes."""
    given = {"NODE_TYPE": "DGX1", "NNODES": 1, **variables}.items()
    lines = "".join(f'    {key}: "{value}"\n' for key, value in given if value is not None)
    return f"{name}:\n  script: {script}\n  variables:\n{lines}"


SOUND = job("sound", BATCHSIZE=64, GRADIENT_STEPS=4, LR="1e-3")


def check(text, **options):
    return validate(Source("ci.yml", textwrap.dedent(text).lstrip("\n")), **options)


def beside_a_sound_job(text, **options):
    """The problems of a text that has no training job of its own."""
    return check(textwrap.dedent(text).lstrip("\n") + SOUND, **options).problems


def only(problems, rule, severity="error"):
    """One mistake gives one message."""
    problems = getattr(problems, "problems", problems)
    assert [(p.rule, p.severity) for p in problems] == [(rule, severity)], problems
    return problems[0]


def marked(problem):
    """The text that the message underlines."""
    place = problem.location
    return place.excerpt[place.column - 1 :][: place.width]


def repaired(text, unsafe=True, **options):
    """The text after --fix, by default with --unsafe-fixes, so that no repair is overlooked."""
    changes = check(text, fix=True, unsafe_fixes=unsafe, **options).changes
    return changes[0].new.text if changes else text


MEGATRON = "pretrain_gpt.py --micro-batch-size 2 --global-batch-size 256 --lr 1e-4"


def sbatch(command, options="--nodes=2 --gres=gpu:8"):
    lines = "".join(f"#SBATCH {option}\n" for option in options.split())
    return f"#!/bin/bash\n{lines}{command}\n"


def check_script(text, name="train.sbatch", **options):
    return validate(Source(name, text), **options)


def megatron(flags="", nodes=2, **options):
    """The report on a sound script, with these flags added."""
    command = f"srun torchrun --nnodes {nodes} --nproc_per_node 8 {MEGATRON} {flags}"
    return check_script(sbatch(command, f"--nodes={nodes} --gres=gpu:8"), **options)
