"""Small specs for tests."""

import yaml

from matrix.plan.solver.solve import attempt
from matrix.plan.spec.load import parse_spec
from matrix.text.source import Source

HOSTILE = (
    "a \"b\" 'c': #d $HOME ${X} %PATH% $(touch pwned) `id` {{ 7*7 }} {% x %}\\ \t\u2028é\nline"
)


def spec_text(phase=None, node=None, **top):
    """One phase on DGX1, with whatever is given laid over it. None drops a key of the phase."""
    only = {"name": "1", "global_batch": 256, "lr": "1e-3", "max_micro_batch": 16, **(phase or {})}
    data = {
        "name": "demo",
        "node_types": {"DGX1": {"nodes": [1], **(node or {})}},
        "phases": [{key: value for key, value in only.items() if value is not None}],
        **top,
    }
    return yaml.safe_dump(data, sort_keys=False)


def load(text):
    return parse_spec(Source("spec.yaml", text))


def solved(phase=None, node=None, **top):
    return attempt(load(spec_text(phase, node, **top)))


def messages(solution, severity="error"):
    return [problem.full_message for problem in solution.problems if problem.severity == severity]


def ci_jobs(pipeline):
    """The visible jobs of a parsed pipeline, with `extends` applied as GitLab does."""
    jobs = {}
    for name, job in pipeline.items():
        if name.startswith(".") or name == "stages":
            continue
        jobs[name] = _extended(pipeline, job)
    return jobs


def _extended(pipeline, job):
    parents = job.get("extends", ())
    parents = [parents] if isinstance(parents, str) else parents
    merged = {}
    for part in (*(_extended(pipeline, pipeline[parent]) for parent in parents), job):
        variables = {**merged.get("variables", {}), **part.get("variables", {})}
        merged = {**merged, **part, "variables": variables}
    merged.pop("extends", None)
    return merged
