"""nanoGPT's train.py, whose flags replace the variables of its config file."""

from collections.abc import Iterator

from matrix.core.schedule import JobSchedule
from matrix.trainers.behaviour import Behaviour, Context, Groups, Words, when
from matrix.trainers.settings import setting_word
from matrix.trainers.step_schedule import Fault, number_text, step_faults, step_values


class NanoGpt(Behaviour):
    SCHEDULE_FLAGS = ("--warmup_iters", "--lr_decay_iters", "--min_lr", "--decay_lr")
    DEFAULT_SCHEDULE = (
        "its config file's, which by default is a warm-up of 2,000 steps and a cosine to 6e-5"
    )

    def solved_flags(self, context: Context) -> Groups:
        return {
            "decays": when(context.job.schedule, "--decay_lr=True"),
            "trial": when(context.job.is_trial, "--log_interval=1"),
        }

    def default_flags(self, context: Context) -> Groups:
        job, steps = context.job, context.job.trainer.setting("steps")
        if job.schedule or not (steps and job.steps):
            return {}
        # Its config file fixes the decay's length, whatever the number of steps.
        value = setting_word(job, steps)
        return {"decay length": (type(value)(f"--lr_decay_iters={value}"),)}

    def new_flags(self, context: Context) -> Words:
        return ("--lr_decay_iters",)

    def schedule_values(self, context: Context, schedule: JobSchedule) -> dict[str, str]:
        values, lr = step_values(schedule), context.job.lr
        if lr and not schedule.decays:  # a cosine that ends where it starts
            values["min_lr"] = number_text(float(lr.value))
        return values

    def schedule_faults(self, context: Context, schedule: JobSchedule) -> Iterator[Fault]:
        yield from step_faults(schedule)
        if schedule.given.decay == "linear":
            yield Fault("it has no linear decay", "use cosine")
