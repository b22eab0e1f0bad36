"""The flags that tell a trainer its job's settings."""

from collections.abc import Mapping

from matrix.core.job import Job
from matrix.plan.solver.context import trainer_context
from matrix.plan.spec.types import Spec
from matrix.trainers.flags import TrainerFlags
from matrix.trainers.options import Option


class JobFlags(TrainerFlags):
    """The flags of a spec's job. The user's are those of its command, unless others are given."""

    def __init__(self, spec: Spec, job: Job, typed: Mapping[str, Option] | None = None) -> None:
        super().__init__(trainer_context(spec, job, typed))
