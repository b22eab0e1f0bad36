"""The parallel sizes do not fit the trainer, the GPUs or the model."""

from collections.abc import Iterator
from dataclasses import replace

from matrix.check.infer.job import InferredJob
from matrix.check.infer.matrix import Matrix
from matrix.check.rules.topics import EVERYTHING, on_a_guess
from matrix.text.problem import Problem
from matrix.text.wording import count

NAME = "layout"
INPUT = "jobs"


def check(matrix: Matrix) -> Iterator[Problem]:
    for job in matrix.jobs:
        setup = matrix.setups[job]
        uneven = () if setup.trainer_as_called.uneven_stages else _virtual_stages(job)
        for problem in (*_stated_dp(job), *setup.violations, *uneven):
            # `render` has given a generated job's warnings, and the spec's author kept it.
            if problem.rule != NAME or (problem.severity != "error" and job.is_generated):
                continue
            if job.guess and all(
                problem.message != p.message for p in setup.violations_at_any_size
            ):
                problem = on_a_guess(job, problem)
            place = job.locate(problem.key, *job.training.used_axes, "layers_per_stage")
            yield replace(problem, location=place, job=job.name, topics=EVERYTHING)


def _stated_dp(job: InferredJob) -> Iterator[Problem]:
    """Report a data-parallel size that the job states, and that needs other GPUs than it has."""
    layout, dp, gpus = job.layout, job.stated_dp, job.gpus
    if layout and dp and gpus and (needed := dp * layout.replica_gpus) != gpus:
        keys = ["dp"] if "dp" in job.counts else ["dp_replicate", "dp_shard"]
        sizes = {key: job.counts.get(key, 1) for key in keys} | layout.replica_sizes
        terms = " x ".join(f"{k} {size}" for k, size in sizes.items() if size > 1 or k == keys[-1])
        message = f"{terms} needs {count(needed, 'GPU')}, but the job has {gpus:,}"
        fits = f"dp {layout.dp(gpus)} would fit" if layout.divides(gpus) else ""
        yield Problem(NAME, "error", message, hint=fits, key=keys[-1])


def _virtual_stages(job: InferredJob) -> Iterator[Problem]:
    """Report layers per virtual stage that do not divide a pipeline rank's layers."""
    stage, layers, pp = (job.counts.get(key) for key in ("layers_per_stage", "layers", "pp"))
    if stage and layers and pp and layers % pp == 0 and layers // pp % stage:
        message = (
            f"virtual stages of {stage} layers do not divide {layers} / pp {pp} = {layers // pp}"
        )
        yield Problem(NAME, "error", message, key="layers_per_stage")
