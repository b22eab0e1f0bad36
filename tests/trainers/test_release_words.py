"""The jobs that commit 30729d9 shipped get the words that they got then, but for those listed."""

import re
from pathlib import Path

import pytest
import yaml

from matrix.plan.solver.solve import attempt
from tests.specs import load
from tests.trainers.helpers import added_words

RELEASE = yaml.safe_load(Path(__file__).with_name("words_of_30729d9.yaml").read_text())

NO_EVALUATION = "--eval-iters 0 --split 100,0,0"
# The words that a workload's jobs have gained, and why.
GAINED = {
    "gpt2": "--lr_decay_iters=600000",  # the decay follows the steps, not nanoGPT's config
    "llama2-7b": NO_EVALUATION,
    "llama2-70b": NO_EVALUATION,
    "llama3-8b": "keep_checkpoints=0",  # all, as with every other trainer; torchtitan's own is 10
    "llama3-405b": NO_EVALUATION,
    "qwen3-30b-a3b": NO_EVALUATION,
}
# The words that one phase has lost, and those in their place. This one moved back in its data
# after the smaller batch; it now stays where it is, and stops at the same step.
REPLACED = {
    ("llama3-405b", "long"): (
        "--train-iters 1100960 --override-ckpt-iteration 7",
        "--train-iters 14162564 --exit-interval 1100960",
    )
}


def flags_in(text):
    """Each flag with its value, in no order."""
    text = re.sub(r"(--save-interval |save_steps=)\d+", r"\1N", text.strip())
    return set(re.split(r" +(?=--|\w+=)", text)) - {""}


def told(solution, job):
    if solution.spec.launch.command:
        return flags_in(" ".join(added_words(solution, job)))
    return {f"{k}={v}" for k, v in job.variables.items() if not k.startswith("JOBMATRIX")}


@pytest.mark.parametrize("name", RELEASE)
def test_a_shipped_job_gets_the_same_words(name):
    workload = RELEASE[name]
    pins = [job["pin"] for job in workload["jobs"]]
    solution = attempt(load(yaml.safe_dump({**workload["spec"], "pinned": pins}, sort_keys=False)))
    for job, then in zip(solution, workload["jobs"], strict=True):
        lost, instead = REPLACED.get((name, job.phase), ("", ""))
        expected = flags_in(f"{workload['all_jobs']} {then['words']} {GAINED.get(name, '')}")
        assert told(solution, job) == expected - flags_in(lost) | flags_in(instead)
