"""The sequence length or the number of steps differs from the spec's or the majority's."""

from collections.abc import Iterator

from matrix.check.infer.matrix import Matrix
from matrix.check.rules.edits import edit_settings
from matrix.check.rules.topics import topics_of
from matrix.text.problem import Problem

NAME = "schedule"
INPUT = "jobs"


def check(matrix: Matrix) -> Iterator[Problem]:
    for job in matrix.jobs:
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
