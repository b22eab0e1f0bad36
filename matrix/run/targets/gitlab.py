"""A solved matrix as one GitLab CI file, and what GitLab asks of it."""

import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from matrix.core.job import Job
from matrix.plan.solver.clock import check_time, outlasts
from matrix.plan.solver.request import Request
from matrix.plan.solver.solution import Solution
from matrix.plan.solver.solve import group_problems
from matrix.plan.solver.variables import node_variables
from matrix.plan.spec.cluster import LONGEST_TIMEOUT_MIN
from matrix.plan.spec.types import GitLab, NodeGroup, Spec
from matrix.run.launch.plans import JobLaunch, submissions_root
from matrix.run.targets.backends import Launched
from matrix.run.targets.generated import RUNNER_LINE, Options, header
from matrix.run.targets.pipelines import Pipeline
from matrix.run.targets.shell import shell_expanding, wrapped_lines
from matrix.text.numbers import as_words
from matrix.text.problem import InputError, Location, Problem, input_error
from matrix.text.source import Source
from matrix.text.wording import choose_from, quoted, slug
from matrix.text.yaml import parse_documents

STYLES = ("anchors", "classic", "extends")
_STRICT = {"allow_failure": False}  # gitlab-ci-local drops the job's own value under a rule
_DEFAULT_STAGES = (".pre", "build", "test", "deploy", ".post")

_LONGEST_NAME = 128  # GitLab's cap on a name inside `needs`
_MOST_JOBS = 500  # GitLab.com's lowest tier; the others have 1,500 and 2,000
_MOST_BYTES = 2 * 2**20  # 1 MiB before GitLab 17.3
_WARN_AT_SHARE = 0.8
# GitLab measures the parsed file in Ruby's memory: aliases expanded, `extends` not yet applied.
_STRING_BYTES = 40
_MAPPING_BYTES = 200
_KEYWORDS_PER_JOB = 6


def files(solution: Solution, options: Options) -> dict[Path, str]:
    """Return the pipeline's text by its path."""
    from matrix.run.targets.templates import load_template

    if options.style not in STYLES:
        hint = choose_from(options.style, STYLES)
        raise input_error(f"unknown style {quoted(options.style)}", hint=hint)
    template = load_template(options.templates)
    text = header(solution.spec, solution.jobs, options.command, solution.gpu_hours)
    text += RUNNER_LINE if options.with_runner else ""
    text += template(_context(solution, options))
    if options.templates:
        _check_yaml(text, options.templates)
    return {options.output: text}


def _check_yaml(text: str, templates: Path) -> None:
    """Raise InputError if the user's templates have produced broken YAML."""
    try:
        parse_documents(Source("the output", text))
    except InputError as error:
        problem = error.problems[0]
        place = problem.location or Location("")
        message = f"these templates give broken YAML: {problem.message}"
        hint = f"line {place.line} of the output reads {quoted(place.excerpt)}"
        raise input_error(message, Location(str(templates)), hint=hint, rule="template") from None


def _context(solution: Solution, options: Options) -> dict[str, object]:
    """Return the plain data that the pipeline's template is filled with."""
    spec, jobs, style = solution.spec, solution.jobs, options.style
    anchors = {_anchor(f"{spec.name}_on_cluster".upper(), set())}
    # The script holds only these jobs' plans. Of several included files that give it one name,
    # `extends` would take the last for all.
    suffix = "".join(f"_{slug(word)}" for word in options.part if style == "extends")
    digest = zlib.crc32(" ".join([options.command, *(job.name for job in jobs)]).encode())
    shared = {
        "key": f".{slug(spec.name)}_on_cluster{suffix}",
        "anchor": next(iter(anchors)),
        "script_key": f".{slug(spec.name)}_script_{digest:08x}",
    }
    used = {job.node_type for job in solution}
    nodes = {g.name: _node(spec, g, anchors) for g in spec.node_types if g.name in used}
    stage = spec.gitlab.stage
    own_stage = stage and stage not in _DEFAULT_STAGES
    matrix = Launched.of(solution)
    pipeline = Pipeline.of(matrix)
    return {
        "style": style,
        "stages": ["build", "test", stage, "deploy"] if own_stage else [],
        "gitlab": {**asdict(spec.gitlab), "rules": [_STRICT | dict(r) for r in spec.gitlab.rules]},
        "shared": shared,
        # A user's `extends` would displace ours, and their alias may point into the script.
        "script_first": options.templates is not None,
        "report": _report(spec, options) if spec.gitlab.report else None,
        "node_types": list(nodes.values()),
        "jobs": [
            _job(spec, job, nodes[job.solved.node_type], variables)
            for job, variables in zip(matrix.jobs, pipeline.variables, strict=True)
        ],
        "runner": {
            "file": f"{digest:08x}",
            "root": shell_expanding(submissions_root(spec), required=True),
            "backend": list(wrapped_lines([f"--on={spec.backend}", "--", *pipeline.options])),
            "plans": pipeline.plans,
        },
    }


def _report(spec: Spec, options: Options) -> dict[str, object]:
    """Describe the job that reports on the others. It exists whenever they do, and runs last.

    It runs however they ended.
    """
    conditions = ("if", "changes", "exists")
    return {
        "name": "_".join([f"{slug(spec.name)}--report", *map(slug, options.part)]),
        "arguments": options.report_arguments,
        "tags": spec.gitlab.tags or spec.node_types[0].tags,
        "before_script": spec.gitlab.before_script,
        "rules": [
            {key: rule[key] for key in conditions if key in rule}
            | {"when": "never" if rule.get("when") == "never" else "always"}
            for rule in spec.gitlab.rules
        ],
    }


def _anchor(name: str, taken: set[str]) -> str:
    """Make a YAML anchor from a name, unlike any in `taken`, and add it to those."""
    anchor = re.sub(r"[^\w-]", "_", slug(name))
    while {anchor, f"{anchor}_VARS"} & taken:
        anchor += "_"
    taken.update((anchor, f"{anchor}_VARS"))
    return anchor


def _node(spec: Spec, group: NodeGroup, anchors: set[str]) -> dict[str, object]:
    return {
        "name": slug(group.name),
        "key": f".{slug(spec.name)}--{slug(group.name)}",
        "anchor": _anchor(group.name, anchors),
        "tags": list(dict.fromkeys(spec.gitlab.tags + group.tags)),
        "variables": node_variables(spec, group),
    }


def _job(
    spec: Spec, launch: JobLaunch, node: Mapping[str, Any], variables: Mapping[str, str]
) -> dict[str, object]:
    job = launch.solved
    phase = f"phase{'' if job.phase.isdigit() else ' '}{slug(job.phase)}"
    # The same text is another value when only one of the two is Expanded.
    inherited = {(name, text, type(text)) for name, text in node["variables"].items()}
    own = {k: v for k, v in variables.items() if (k, v, type(v)) not in inherited}
    # Each attempt queues anew. With no known limit, GitLab must not be what ends the job.
    attempt_min = (job.time_limit_min or LONGEST_TIMEOUT_MIN) + spec.gitlab.queue_time_min
    timeout_min = min((1 + job.restarts) * attempt_min, LONGEST_TIMEOUT_MIN)
    return {
        "name": launch.name,
        "comment": f"{launch.nodes} {slug(job.node_type)} {phase}",
        "node_type": node,
        "nodes": launch.nodes,
        "phase": job.phase,
        "variables": own,
        "needs": launch.needs,
        "manual": spec.gitlab.manual and not launch.needs,
        "timeout": as_words(spec.gitlab.timeout_min or timeout_min),
    }


def check(solution: Solution) -> Iterator[Problem]:
    """Report what GitLab would object to in the jobs, and a pipeline that nears its size limits."""
    yield from check_jobs(solution)
    jobs = len(solution) + len(solution.after_jobs)
    if jobs >= _WARN_AT_SHARE * _MOST_JOBS:
        message = f"the pipeline has {jobs:,} jobs; GitLab.com allows 500, 1,500 or 2,000 by tier"
        hint = "a self-managed GitLab sets its own limit; or render a pipeline for each --node-type"
        yield Problem("gitlab-limits", "warning", message, hint=hint)
    strings = 2 * (sum(len(job.variables) for job in solution) + jobs * _KEYWORDS_PER_JOB)
    size = strings * _STRING_BYTES + 2 * jobs * _MAPPING_BYTES
    if size >= _WARN_AT_SHARE * _MOST_BYTES:
        message = f"GitLab will count up to {size / 2**20:.1f} MiB for this file, and allows 2"
        hint = "include a file for each --node-type; --style extends repeats fewer variables"
        yield Problem("gitlab-limits", "warning", message, hint=hint)


def check_if_used(solution: Solution) -> Iterable[Problem]:
    """Report what GitLab would object to in the jobs, if the spec is meant for GitLab."""
    spec = solution.spec
    is_used = "gitlab" in spec.where or any(group.tags for group in spec.node_types)
    return check_jobs(solution) if is_used else ()


def check_jobs(solution: Solution) -> Iterator[Problem]:
    """Report what GitLab would object to in the jobs, whatever the size of the pipeline."""
    spec, requests = solution.spec, solution.requests
    yield from group_problems(
        (problem, requests[job.name], job.name)
        for job in solution
        for problem in _check_job(spec.gitlab, requests[job.name], job)
    )
    for message, hint in _overruled_triggers(spec):
        yield Problem("rules", "warning", message, spec.where.get("rules"), hint=hint)


def _check_job(gitlab: GitLab, request: Request, job: Job) -> Iterator[Problem]:
    if len(job.name) > _LONGEST_NAME:
        message = f"the job's name is over GitLab's limit of {_LONGEST_NAME} characters"
        hint = "shorten the names in the spec"
        yield Problem("job-name", "error", message, hint=hint, key="name")
    if not any(check_time(request, job)):  # one warning is enough
        raise_it = "raise it, or delete it to have it set from the estimate"
        cure = "use more nodes, or --format slurm; a retried job keeps its checkpoints"
        yield from (
            outlasts(job, gitlab.timeout_min, "gitlab.timeout", "timeout", raise_it)
            or outlasts(job, LONGEST_TIMEOUT_MIN, "GitLab's longest timeout", "nodes", cure)
        )


def _overruled_triggers(spec: Spec) -> Iterator[tuple[str, str]]:
    """Yield a message and a hint for each `gitlab.rules` entry that changes when phases start.

    A rule's `when` and `needs` replace those that jobmatrix gives each job.
    """
    rules, is_chained, delete = spec.gitlab.rules, len(spec.phases) > 1, "delete the when"
    if is_chained and any("needs" in rule for rule in rules):
        effect = "a later phase does not wait for the one before it"
        yield f"under a rule with `needs`, {effect}", "delete the needs"
    for when in dict.fromkeys(rule.get("when") for rule in rules):
        cause = f"a rule with `when: {when}`"
        if when in ("always", "on_failure"):
            yield f"{cause} starts a phase even though the one before it failed", delete
        elif when in ("on_success", "delayed") and spec.gitlab.manual:
            hint = f"{delete}, or set gitlab.manual to false if you mean it"
            yield f"{cause} starts every run with no one pressing play", hint
        elif when == "manual" and is_chained:
            yield f"{cause} makes the later phases wait for someone too", delete
