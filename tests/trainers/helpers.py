"""What a solved job's trainer is told, with the job's variables filled in."""

from string import Template

from matrix.plan.solver.context import trainer_context
from matrix.text.expanded import Expanded
from matrix.trainers.flags import TrainerFlags
from matrix.trainers.options import read_options
from matrix.trainers.torchtitan import recipe_values


def context_of(solution, job):
    return trainer_context(solution.spec_of(job), job)


def added_words(solution, job, saved_step=7):
    """The words that follow the user's command. torchtitan 0.4's recipe adds `name=value` words."""
    context = context_of(solution, job)
    variables = {**job.variables, "CHECKPOINT_DIR": "/ckpt", "JOBMATRIX_SAVED_STEP": saved_step}

    def filled(word):
        return Template(word).substitute(variables) if isinstance(word, Expanded) else word

    words = [filled(word) for group in TrainerFlags(context).added().values() for word in group]
    if job.trainer.recipe:
        words += [f"{k}={filled(value)}" for k, value in recipe_values(context).items() if value]
    return words


def all_words(solution, job):
    """The user's command, and then the added words."""
    own = [Template(word).safe_substitute(job.variables) for word in solution.launch(job).words]
    return own + added_words(solution, job)


def added_flags(solution, job):
    """Each added flag, with its value."""
    return {o.flag: o.value for o in read_options(added_words(solution, job), {}).values()}
