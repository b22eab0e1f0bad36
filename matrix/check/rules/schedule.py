"""The length, the steps or the learning rate schedule differ from the spec's or the majority's."""

from collections.abc import Iterator

from matrix.check.infer.job import InferredJob
from matrix.check.infer.matrix import Matrix
from matrix.check.rules.edits import edit_settings
from matrix.check.rules.topics import topics_of
from matrix.text.problem import Problem
from matrix.trainers.settings import same_value

NAME = "schedule"
INPUT = "jobs"


def check(matrix: Matrix) -> Iterator[Problem]:
    for job in matrix.jobs:
        yield from _check_learning_rate_schedule(job)
        for key, expected in job.expected_schedule.items():
            if job.counts.get(key, expected.value) == expected.value:
                continue
            # By hand, a shorter run may be a smoke test, so only a spec makes the fix certain.
            is_wrong = job.spec_job or key == "seq_len"
            yield Problem(
                NAME,
                "error" if is_wrong else "warning",
                f"{job.settings[key].name} is {job.counts[key]:,}, but {expected.reason}",
                job.locate(key),
                job.name,
                edits=edit_settings(job, {key: expected.value}, proven=True)
                if job.spec_job
                else (),
                topics=topics_of(key),
            )


def _check_learning_rate_schedule(job: InferredJob) -> Iterator[Problem]:
    wanted = job.spec_job
    if not (wanted and wanted.schedule and wanted.trainer.behaviour == job.trainer.behaviour):
        return
    # By hand, the same curve can be told in other ways, except for these values of a first phase.
    plain = ("warmup_steps", "decay", "min_lr") if wanted.schedule.decays else ("warmup_steps",)
    for setting in wanted.trainer.schedule_settings:
        solved = wanted.variables.get(setting.variable)
        if not (solved and (job.is_generated or (setting.holds in plain and not wanted.continues))):
            continue
        value = next(iter(job.command.values_of(setting)), None)
        if value and value.known and not same_value(value.text, solved):
            message = f"{value.name} is {value.text}, but the spec's schedule needs {solved}"
            hint = f"the spec has {wanted.schedule.given}"
            yield Problem(NAME, "error", message, value.location, job.name, hint=hint)
