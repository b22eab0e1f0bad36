"""A smoke test of the real Hugging Face Trainer, whose only sign of a step is its progress bar."""

import pytest

from matrix.run.logs.smoke import CHECKS
from tests.run.runner.conftest import project  # noqa: F401

TRAIN = """\
import torch
from transformers import GPT2Config, GPT2LMHeadModel, HfArgumentParser, Trainer, TrainingArguments

(arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=16, n_head=2, vocab_size=32, n_positions=8))
data = [{"input_ids": row, "labels": row} for row in torch.arange(512).reshape(64, 8) % 32]
trainer = Trainer(model, arguments, train_dataset=data)
"""


@pytest.mark.parametrize(
    ("argument", "failed"), [("arguments.resume_from_checkpoint", []), ("None", ["resumes"])]
)
def test_a_script_that_forgets_to_resume_is_told_apart(project, require, argument, failed):  # noqa: F811
    require("transformers")
    project.write("train.py", f"{TRAIN}trainer.train(resume_from_checkpoint={argument})\n")
    project.define(
        trainer="hf",
        phases=[{"name": "a", "global_batch": 4, "lr": "1e-3", "micro_batch": 2, "steps": 5000}],
        variables={"HF_HUB_OFFLINE": 1},
        launch={"command": "train.py --use_cpu", "progress": None},
    )
    [job] = project.submit("--smoke", "--format", "json").json["jobs"]
    assert [check for check in CHECKS if not job[check]] == failed, job["cause"]
