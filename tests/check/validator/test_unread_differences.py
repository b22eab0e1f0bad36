"""A job that differs from its peers in something that is not understood is never edited."""

import random
import re

import pytest

from matrix.check.validator.validate import validate

SIZES = (1, 2, 4, 8)
PREPARE = "sed -i s/LAYERS/24/ model.txt"
TRAIN = "train.py --per_device_train_batch_size 4 --gradient_accumulation_steps {steps}"
JOB = f"""\
gpt-n{{nodes}}:
  stage: test
  image: trainer:1
  tags: [dgx1]
  variables:
    NNODES: "{{nodes}}"
    WIDTH: "1024"
  script:
    - {PREPARE}
    - torchrun --nnodes $NNODES --nproc_per_node 8 {TRAIN} --learning_rate {{lr}} --depth 24
"""
SCRIPT = f"""\
#!/bin/bash
#SBATCH --nodes={{nodes}}
#SBATCH --gres=gpu:8
export WIDTH=1024
{PREPARE}
srun torchrun --nnodes {{nodes}} --nproc_per_node 8 {TRAIN} --learning_rate {{lr}} --depth 24
"""
# Each replaces some text of one job. `N` becomes a number, and `WORD` a name.
ANYWHERE = [
    ("--depth 24", "--depth N"),
    ("--depth 24", "--depth 24 --WORD N"),
    ("--depth 24", "--depth 24 --WORD"),
    ("--depth 24", "--depth 24 WORD=N"),
    ("--depth 24", "--depth 24 --config WORD.yaml"),
    ("--depth 24", "--depth 24 $WORD"),
    (" --depth 24", ""),
    ("train.py", "WORD.py"),
    ("1024", "N"),
    ("LAYERS/24", "LAYERS/N"),
    (PREPARE, f"{PREPARE}; export WORD=N"),
    (PREPARE, f"{PREPARE}; python WORD.py"),
    (PREPARE, f"{PREPARE}; cd WORD"),
    (PREPARE, f"{PREPARE}; source WORD.sh"),
]
IN_A_JOB = [
    ("    WIDTH:", '    WORD: "N"\n    WIDTH:'),
    ("stage: test", "stage: deploy"),
    ("trainer:1", "trainer:N"),
    ("[dgx1]", "[dgx1, WORD]"),
    ("  script:", "  before_script: [export WORD=N]\n  script:"),
]
WORDS = ("TP", "MP", "SHARDS", "split", "replicas", "experts", "size", "extra")


def texts(template, choose, change=None):
    """One job has another batch or rate than the rest, and perhaps the change."""
    odd, factor = choose.choice(SIZES), choose.choice((2, 4))
    for nodes in SIZES:
        values = {"nodes": nodes, "steps": 16 // nodes, "lr": "1e-4"}
        if nodes == odd:
            values |= choose.choice([{"steps": factor * 16 // nodes}, {"lr": "7e-4"}])
        text = template.format(**values)
        if nodes == odd and change:
            new = change[1].replace("WORD", choose.choice(WORDS))
            number = str(choose.choice((factor, nodes * 2, 48)))
            text = text.replace(change[0], re.sub(r"\bN\b", number, new))
        yield nodes, text


def edits_of_a_pipeline(write, *arguments):
    path = write("ci.yml", "".join(text for _, text in texts(JOB, *arguments)))
    return validate(path, fix=True, unsafe_fixes=True).changes


def edits_of_a_folder(write, *arguments):
    paths = [write(f"jobs/gpt-n{n}.sbatch", text) for n, text in texts(SCRIPT, *arguments)]
    return validate(paths[0].parent, fix=True, unsafe_fixes=True).changes


@pytest.mark.parametrize(
    ("edits", "changes"),
    [(edits_of_a_pipeline, ANYWHERE + IN_A_JOB), (edits_of_a_folder, ANYWHERE)],
)
@pytest.mark.slow
def test_only_the_job_with_no_other_difference_is_repaired(edits, changes, write):
    for seed, change in enumerate(changes * 3):
        assert edits(write, random.Random(seed)), seed
        assert not edits(write, random.Random(seed), change), (seed, change)
