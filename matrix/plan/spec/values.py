"""Read what several parts of a spec share: `training`, `variables`, lists and names."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from matrix.catalog.lookup import canonical_name, fold
from matrix.catalog.trainers import Trainer
from matrix.core.layout import AXES, CHOICES, REFINEMENTS
from matrix.core.point import variable_key
from matrix.plan.spec.fields import Field
from matrix.plan.spec.types import AUTO, Sweep, TrainingKeys
from matrix.text.expanded import Expanded
from matrix.text.limits import MAX_NODES
from matrix.text.numbers import may_be_several
from matrix.text.wording import choose_from, closest, quoted, slug

T = TypeVar("T")

NODE_VARIABLES = ("NODE_TYPE", "GPU_TYPE", "GPUS_PER_NODE")
_NUMBERS = re.compile(r"\d[\w.-]{0,20}(, ?\d[\w.-]{0,20}){1,30}")
# With a decimal comma, or in groups of three.
_ONE_NUMBER = re.compile(r"0,\d+|\d+,\d+[eE][+-]?\d+|\d{1,3}(,\d{3})+")


def read_lists(
    field: Field, read: Callable[[Field], Mapping[str, Any]]
) -> tuple[dict[str, Any], Sweep]:
    """A mapping's single values, and its lists. `read` takes a mapping of single values."""
    lists = {key: member for key, member in field.members.items() if isinstance(member.data, list)}
    single = {key: member for key, member in field.members.items() if key not in lists}

    def read_one(item: Field) -> Any:
        return read(replace(field, members={item.key: item})).get(item.key)

    swept = {key: read_distinct(member, read_one) for key, member in lists.items()}
    return dict(read(replace(field, members=single))), {k: v for k, v in swept.items() if v}


def read_scope(owner: Field, trainer: Trainer) -> tuple[TrainingKeys, dict[str, str], Sweep]:
    """The `training` and `variables` of the spec, a node type or a phase, and the lists in them."""
    training, sweep = read_lists(owner["training"], read_training)
    variables, lists = read_lists(owner["variables"], lambda some: read_variables(some, trainer))
    return training, variables, {**sweep, **{variable_key(k): v for k, v in lists.items()}}


def read_training(field: Field) -> dict[str, str | int]:
    stated: dict[str, str | int | None] = {key: field[key].spelling for key in CHOICES}
    for key in (axis.name for axis in AXES):
        text = field[key].spelling or ""
        if text != AUTO and closest(text, [AUTO]):
            field[key].correct(f"{key} cannot be {quoted(text)}", f"write {AUTO}, or a number")
        else:
            stated[key] = AUTO if text == AUTO else field[key].count(MAX_NODES)
    stated |= {key: field[key].count(MAX_NODES) for key in REFINEMENTS}
    stated["grad_precision"] = field["grad_precision"].spelling
    for key in ("overlap", "fp8_params"):
        stated[key] = field[key].data if isinstance(field[key].data, bool) else None
    return {key: value for key, value in stated.items() if value is not None}


def read_variables(field: Field, trainer: Trainer) -> dict[str, str]:
    solved = {s.variable for s in trainer.settings if not s.optional} | set(NODE_VARIABLES)
    variables: dict[str, str] = {}
    for name, member in field.members.items():
        if name in solved:
            hint = "jobmatrix works it out for each job, so delete it here"
            member.error(f"{name} would override a solved value", hint, on_key=True)
        text = (member["value"] if member.members else member).spelling or ""
        variables[name] = Expanded(text) if member["expand"].data else text
    return variables


def read_distinct(field: Field, read: Callable[[Field], T | None]) -> tuple[T, ...]:
    """A value or a list of values, none of which may come twice."""
    values: dict[T, None] = {}
    for item in field.each():
        value = read(item)
        if value in values:
            item.error(f"{field.key} lists {item.spelling} twice", "delete one")
        elif value is not None:
            values[value] = None
    if field.spelling and "," in field.spelling:
        _check_for_bare_list(field, field.spelling, is_read=bool(values))
    return tuple(values)


def _check_for_bare_list(field: Field, text: str, *, is_read: bool) -> None:
    parts = text.split(", " if ", " in text else ",")
    listed = f"[{', '.join(part.strip().replace(',', '') for part in parts)}]"
    if may_be_several(text):
        message = f"{field.key}: {quoted(text)} may be one number or several"
        field.correct(message, f"write {text.replace(',', '')} or {listed}")
    elif not is_read and _NUMBERS.fullmatch(text) and not _ONE_NUMBER.fullmatch(text):
        field.correct(f"{field.key}: a list needs brackets", f"write {listed}")


def same_name(name: str) -> str:
    """A key that is equal for two names that a job's name could not tell apart."""
    return fold(slug(name))


def find_name(name: str, known: Iterable[str]) -> str | None:
    """The phase or node type that `name` means, however it is typed."""
    by_folded = {fold(candidate): candidate for candidate in known}
    alias = canonical_name("node_types", name) or name
    return by_folded.get(fold(name)) or by_folded.get(fold(alias))


def read_reference(field: Field, name: str, known: list[str], kind: str) -> str:
    """A name that must be one of the spec's own phases or node types."""
    found = find_name(name, known)
    if found is None and known:
        message = f"the spec has no {kind} {quoted(name)}"
        field.error(message, choose_from(name, known), on_key=field.key == name)
    return found or name
