"""Load a spec from a file or a workload's name, and report all of its errors at once."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from matrix.catalog.huggingface import UNKNOWN_ARCHITECTURE
from matrix.catalog.lookup import find_workload, workload_names
from matrix.catalog.models import Model, resolve_model
from matrix.catalog.trainers import Trainer
from matrix.core.setup import UNKNOWN_MODEL
from matrix.plan.spec.cluster import (
    BACKENDS,
    check_restarts,
    default_backend,
    read_github,
    read_gitlab,
    read_launch,
    read_local,
    read_policy,
    read_slurm,
)
from matrix.plan.spec.fields import Field, read_document
from matrix.plan.spec.kubernetes import read_kubernetes
from matrix.plan.spec.node_types import node_type_names, read_node_types
from matrix.plan.spec.phases import has_length, read_phases
from matrix.plan.spec.schema import check_schema, load_schema
from matrix.plan.spec.sweeps import known_values, read_exclusion, read_pin, written_out_variants
from matrix.plan.spec.trainer import read_trainer
from matrix.plan.spec.types import AUTO, Spec, Variant
from matrix.plan.spec.values import read_scope
from matrix.text.limits import MAX_SPEC_BYTES, MAX_TOKENS
from matrix.text.problem import InputError, input_error
from matrix.text.source import Source, read_source
from matrix.text.wording import choose_from, quoted


def load_spec(name_or_path: str | os.PathLike[str], backend: str | None = None) -> Spec:
    """Load a spec file, or a workload such as `bert`. Raises InputError with every problem.

    `backend` names the section whose restarts, time limit and checkpoint root apply.
    """
    name = os.fspath(name_or_path)
    path = Path(name)
    if name.isprintable() and path.name == name and not os.path.isfile(name):  # noqa: PTH113
        if workload := find_workload(name):
            # The tests check the workloads, which spares every run the import of jsonschema.
            return _build(read_document(workload), None, backend)
        if path.suffix not in (".yaml", ".yml", ".json") and not os.path.lexists(name):
            message = f"{quoted(name)} is neither a file nor a workload"
            raise input_error(message, hint=choose_from(name, workload_names()))
    return parse_spec(read_source(path, MAX_SPEC_BYTES), path, backend)


def parse_spec(source: Source, path: Path | None = None, backend: str | None = None) -> Spec:
    root = read_document(source)
    if not {"node_types", "phases"} & root.members.keys() and _has_ci_jobs(root):
        hint = f"check it with `jobmatrix validate {source.name}`, or turn it into one with import"
        raise input_error("this is a CI file, not a spec", root.location, hint=hint, rule="spec")
    check_schema(root, load_schema("spec"))
    return _build(root, path, backend)


def _has_ci_jobs(root: Field) -> bool:
    return any(job["variables"] or job["script"] for job in root.members.values())


def _build(root: Field, path: Path | None, backend: str | None) -> Spec:
    backend = backend or default_backend(root)
    policies = {name: read_policy(root, name) for name in BACKENDS}
    trainer, directory = read_trainer(root["trainer"]), path.parent if path else Path()
    spec = Spec(
        name=root["name"].spelling or "",
        path=path,
        trainer=trainer,
        exclude=(),
        pinned=(),
        budget=root["budget"].count(MAX_TOKENS, si=True),
        launch=read_launch(root["launch"]),
        backend=backend,
        policy=policies[backend],
        slurm=read_slurm(root["slurm"]),
        local=read_local(root["local"]),
        kubernetes=read_kubernetes(root),
        gitlab=read_gitlab(root["gitlab"], trainer),
        github=read_github(root["github"]),
        **_read_jobs(root, trainer, node_type_names(root), directory, backend),
    )
    if root["variants"] and not root.problems:  # each would repeat the spec's own errors
        spec = replace(spec, variants=_read_variants(root, spec, directory))
    # After an error, a value that an entry names may be missing through no fault of the entry.
    known = None if root.problems else known_values(spec)
    spec = replace(
        spec,
        exclude=tuple(read_exclusion(field, root, known) for field in root["exclude"].elements),
        pinned=tuple(read_pin(field, root, known) for field in root["pinned"].elements),
    )
    if root.problems:
        raise InputError(*root.problems_in_order())
    return spec


def _read_variants(root: Field, spec: Spec, directory: Path) -> dict[str, Variant]:
    variants = {}
    for name, whole, first_phase in written_out_variants(root):
        check_schema(whole, load_schema("spec"))
        jobs = _read_jobs(whole, spec.trainer, node_type_names(root), directory, spec.backend)
        variants[name] = Variant(
            replace(spec, launch=read_launch(whole["launch"]), **jobs), first_phase
        )
    return variants


def _read_jobs(
    root: Field, trainer: Trainer, node_names: list[str], directory: Path, backend: str
) -> dict[str, Any]:
    """The fields of a Spec that say what is trained and where, which a variant may change."""
    training, variables, sweep = read_scope(root, trainer)
    models = _read_models(root["model"], directory)
    if not root["variants"]:
        _check_estimates_are_possible(root, models)
        for name in BACKENDS:
            check_restarts(root, root[name], trainer)
    return {
        "model": models[0] if models else None,
        "training": training,
        "variables": variables,
        "sweep": {**sweep, "model": models} if models and root["model"].elements else sweep,
        "node_types": read_node_types(root, trainer, backend),
        "phases": read_phases(root, trainer, node_names, backend),
        "where": {**root[backend].where(), **root["gitlab"].where(), **root.where()},
    }


def _read_models(field: Field, directory: Path) -> tuple[Model, ...]:
    models: dict[str, Model] = {}
    for item in field.each():
        if not (model := item.attempt(partial(_read_model, item, directory))):
            continue
        if model.name in models:
            item.error(f"model lists {model.name} twice", "delete one, or give each a name")
        models[model.name] = model
    return tuple(models.values())


def _read_model(field: Field, directory: Path) -> Model:
    shape = field.data
    if field["name"]:
        shape = {key: value for key, value in shape.items() if key != "name"}
    try:
        model = resolve_model(shape, directory)
    except InputError as failure:
        if failure.problems[0].rule != UNKNOWN_ARCHITECTURE:
            raise
        # A batch and a layout that are given need no shape.
        model = replace(UNKNOWN_MODEL, name=(field["base"] or field).data)
    return replace(model, name=field["name"].data) if field["name"] else model


def _check_estimates_are_possible(root: Field, models: tuple[Model, ...]) -> None:
    hint = "it rests on estimates, so name the model; `jobmatrix list models` shows them"
    if unknown := [model.name for model in models if not model.layers]:
        hint = f"the architecture of {unknown[0]} is not modelled; give the nearest shape instead"
    phases = root["phases"].elements
    if unknown or not root["model"]:
        for owner in (root, *root["node_types"].members.values(), *phases):
            for choice in owner["training"].members.values():
                for item in choice.each():
                    if item.spelling == AUTO:
                        item.error(f"{choice.key}: auto needs a model", hint)
        for field in (root["budget"], *(phase["tokens_per_parameter"] for phase in phases)):
            if field:
                field.error(f"{field.key} needs a model", hint)
    for phase in phases:
        if root["budget"] and not has_length(phase):
            phase.lacks(["steps or tokens"], "without them the budget cannot be checked")
