"""The jobs that commit 30729d9 shipped get the words that they got then."""

import re
from pathlib import Path

import pytest
import yaml

from matrix.plan.solver.solve import attempt
from tests.specs import load
from tests.trainers.helpers import added_words

RELEASE = yaml.safe_load(Path(__file__).with_name("words_of_30729d9.yaml").read_text())


def flags_in(text):
    """Each flag with its value, in no order."""
    text = re.sub(r"(--save-interval |save_steps=)\d+", r"\1N", text.strip())
    return set(re.split(r" (?=--|\w+=)", text))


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
        assert told(solution, job) == flags_in(f"{workload['all_jobs']} {then['words']}")
