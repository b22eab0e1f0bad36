"""A solved matrix as Kubernetes manifests: a file for each job, and a script that submits them."""

from collections.abc import Iterator
from pathlib import Path

from matrix.plan.solver.solution import Solution
from matrix.run.runner.backends.kubernetes.manifests import NAME_ANNOTATION, services
from matrix.run.targets import pods
from matrix.run.targets.backends import Launched
from matrix.run.targets.directory import SUBMIT, job_files, job_header, submit_script
from matrix.run.targets.generated import Options
from matrix.run.targets.yaml_text import yaml_block, yaml_key, yaml_value

_READER_NOTES = """\
# Submit it with submit.sh, not with kubectl apply: the script prepares its directory.
# Kubernetes reads each $$ below as one $.
"""


def files(solution: Solution, options: Options) -> dict[Path, str]:
    """Return each job's manifests, and submit.sh, by their paths."""
    matrix, spec = Launched.of(solution), solution.spec
    texts = {}
    for job in matrix.jobs:
        manifest = pods.manifest(spec, job)
        documents = "---\n".join(map(yaml_block, [*services(manifest), manifest]))
        texts[f"{job.name}.yaml"] = job_header(solution, job, options) + _READER_NOTES + documents
    texts[SUBMIT] = submit_script(solution, matrix, options)
    return {options.output / name: text for name, text in texts.items()}


def manifest_files(directory: Path) -> Iterator[Path]:
    """Yield the manifests that `render` wrote into a directory."""
    return job_files(
        directory, ".yaml", lambda name: f"{yaml_key(NAME_ANNOTATION)}: {yaml_value(name)}"
    )
