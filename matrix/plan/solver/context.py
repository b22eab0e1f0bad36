"""What a trainer's module is told about a job of a spec."""

from collections.abc import Mapping

from matrix.core.job import Job
from matrix.plan.spec.types import Spec
from matrix.trainers.behaviour import Context
from matrix.trainers.flags import TrainerFlags
from matrix.trainers.options import Option, read_options


def trainer_context(
    spec: Spec, job: Job, user_flags: Mapping[str, Option] | None = None
) -> Context:
    """Describe a job to its trainer's module. `user_flags` default to the spec's command's."""
    if user_flags is None:
        user_flags = read_options(spec.launch.words, job.variables)
    index = [phase.name for phase in spec.phases].index(job.phase)
    is_continued = any(phase.continues for phase in spec.phases[index + 1 :])
    after = () if job.is_trial else spec.phases[index].after
    return Context(
        job,
        user_flags,
        # A trial stands alone, whatever phase it tries. One that restarts is a smoke test's.
        bool(job.restarts) if job.is_trial else is_continued,
        longest_seq_len=_longest_seq_len(spec),
        words=spec.launch.words,
        passes_flags=bool(spec.launch.command) and spec.launch.flags,
        deepspeed_config=spec.launch.deepspeed_config,
        after_words=tuple(word for entry in after for word in entry.words),
    )


def job_flags(spec: Spec, job: Job, user_flags: Mapping[str, Option] | None = None) -> TrainerFlags:
    return TrainerFlags(trainer_context(spec, job, user_flags))


def _longest_seq_len(spec: Spec) -> int:
    specs = (spec, *(variant.spec for variant in spec.variants.values()))
    phases = (phase for each in specs for phase in each.phases)
    return max(n or 0 for phase in phases for n in phase.sweep.get("seq_len", [phase.seq_len]))
