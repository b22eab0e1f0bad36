"""The Hugging Face Trainer's own parser, scheduler and clean-up, given the generated flags."""

import os
from importlib import import_module
from importlib.util import find_spec

import pytest

from matrix.run.runner.protect import protect
from matrix.trainers import behaviour_of
from tests.run.targets.scripts import bash
from tests.trainers.helpers import added_words, context_of
from tests.trainers.recipes import RECIPES, assert_follows, probed_steps, solve_recipe


@pytest.fixture(scope="module")
def transformers():
    if not find_spec("transformers"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("transformers is not installed")
    return import_module("transformers")


def trainer_of(transformers, solution, job, directory):
    words = [*added_words(solution, job), "--output_dir", str(directory), "--use_cpu"]
    parser = transformers.HfArgumentParser(transformers.TrainingArguments)
    (arguments,) = parser.parse_args_into_dataclasses(words)
    return transformers.Trainer(import_module("torch").nn.Linear(1, 1), arguments)


@pytest.mark.filterwarnings("ignore:To get the last learning rate")
@pytest.mark.parametrize("name", RECIPES)
def test_its_scheduler_follows_the_schedule(transformers, name, tmp_path):
    solution, saved = solve_recipe("hf", "train.py", *RECIPES[name]), None
    for job in solution:
        trainer = trainer_of(transformers, solution, job, tmp_path)
        trainer.create_optimizer_and_scheduler(trainer.args.max_steps)
        scheduler, rates = trainer.lr_scheduler, []
        if saved:
            scheduler.load_state_dict(saved)
        for step in probed_steps(job):
            scheduler.last_epoch = step
            rates.append(scheduler.get_lr()[0])
        assert_follows(job, rates)
        saved = scheduler.state_dict()


def test_it_deletes_old_checkpoints_but_not_the_last_of_the_phase_before(transformers, write):
    launch = {"command": "train.py", "keep_checkpoints": 2}
    solution = solve_recipe("hf", "", *RECIPES["hold, then anneal"], launch=launch)
    _, anneal = solution
    behaviour = behaviour_of(anneal.trainer)
    run = write("run/checkpoint-8000/trainer_state.json", "{}").parent.parent
    protect(run, behaviour.protected_checkpoint(context_of(solution, anneal)))
    assert bash(behaviour.progress, {"CHECKPOINT_DIR": str(run)}) == "8000\n"
    limit = trainer_of(transformers, solution, anneal, run).args.save_total_limit
    for step in (8500, 9000, 9500, 10_000):
        write(f"run/checkpoint-{step}/trainer_state.json", "{}")
        transformers.trainer_utils.rotate_checkpoints(str(run), limit)
    left = {path.parent.name for path in run.glob("checkpoint-*/trainer_state.json")}
    assert left == {"checkpoint-8000", "checkpoint-9500", "checkpoint-10000"}
