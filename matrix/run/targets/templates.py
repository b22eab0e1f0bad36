"""Render the pipeline's template.

A user's template runs in a sandbox: it cannot reach Python or other files, and its output is
limited.
"""

import io
import traceback
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from matrix.run.targets.shell import shell_word
from matrix.run.targets.yaml_text import yaml_key, yaml_value
from matrix.text.expanded import Expanded
from matrix.text.limits import MAX_FILE_BYTES, MAX_JOBS
from matrix.text.problem import InputError, Location, input_error
from matrix.text.resources import TEMPLATES
from matrix.text.source import read_source

_NAME = "pipeline.yml.j2"
_NO_LONGER_USED = (
    "*.bash.j2",
    "job.sbatch.j2",
    "submit.sh.j2",
    "bash/*.bash",
    "jobmatrix_recipe.py",
)
_BUILTIN = jinja2.FileSystemLoader(TEMPLATES)
_MOST_CHARACTERS = 4 * MAX_FILE_BYTES


class _Sandbox(ImmutableSandboxedEnvironment):
    """Jinja's sandbox, which also refuses a `*` or `**` whose result would be huge."""

    intercepted_binops = frozenset(("*", "**"))

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        sizes = [side if isinstance(side, int | float) else len(side) for side in (left, right)]
        repeats_too_often = sizes != [left, right] and sizes[0] * sizes[1] > MAX_JOBS
        if repeats_too_often or (operator == "**" and (abs(right) > 64 or abs(left) > 2**64)):
            raise ValueError(f"the result of {operator} is too large")
        return super().call_binop(context, operator, left, right)


def load_template(overrides: Path | None) -> Callable[[Mapping[str, object]], str]:
    """Return a function that renders the pipeline's template, from `overrides` if that is given.

    Its context must hold plain data only: a sandbox cannot guard an object's own methods.
    """
    if overrides is None:
        return _environment(_BUILTIN).get_template(_NAME).render
    return partial(_render_override, _environment(_loader(overrides)), _NAME, overrides)


@lru_cache(maxsize=4)
def _environment(loader: jinja2.BaseLoader) -> jinja2.Environment:
    environment = (jinja2.Environment if loader is _BUILTIN else _Sandbox)(
        loader=loader,
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        # Jinja's own `{#` would clash with bash's `${#name}`.
        comment_start_string="{##",
        comment_end_string="##}",
    )
    environment.filters.update(
        yaml=yaml_value, key=yaml_key, variable=yaml_variable, shell=shell_word
    )
    return environment


def _loader(overrides: Path) -> jinja2.BaseLoader:
    """Return a loader that prefers the user's templates. `builtin/NAME` gives ours."""
    if unused := [path for pattern in _NO_LONGER_USED for path in overrides.glob(pattern)]:
        message = "this template is no longer used, since the runner starts every job"
        hint = "move its changes to launch.setup, launch.script or slurm.options, and delete it"
        raise input_error(message, Location(str(unused[0])), hint=hint, rule="template")
    if not (overrides / _NAME).is_file():
        message = "this is not a directory that holds a template to override"
        raise input_error(message, Location(str(overrides)), hint=f"name one {_NAME}")

    def load(name: str) -> tuple[str, str, None] | None:
        path = overrides / name
        is_inside = path.is_file() and path.resolve().is_relative_to(overrides.resolve())
        return (read_source(path).text, str(path), None) if is_inside else None

    builtin = jinja2.PrefixLoader({"builtin": _BUILTIN})
    return jinja2.ChoiceLoader([builtin, jinja2.FunctionLoader(load), _BUILTIN])


def _render_override(
    sandbox: jinja2.Environment, name: str, overrides: Path, context: Mapping[str, object]
) -> str:
    output = io.StringIO()
    try:
        for piece in sandbox.get_template(name).generate(context):
            output.write(piece)
            if output.tell() > _MOST_CHARACTERS:
                raise ValueError(f"the output is over the limit of {_MOST_CHARACTERS >> 20} MiB")
    except InputError:
        raise
    except Exception as error:  # a template can raise whatever its expressions can
        raise _explain(error, overrides / name) from None
    return output.getvalue()


def _explain(error: Exception, template: Path) -> InputError:
    """Turn whatever a user's template raised into an error that names its file and line."""
    place, message, hint = Location(str(template)), str(error), ""
    for frame in traceback.extract_tb(error.__traceback__):
        path = Path(frame.filename)
        if path.is_relative_to(template.parent) and path.suffix == ".j2":
            place = Location(frame.filename, frame.lineno)
    if isinstance(error, jinja2.TemplateSyntaxError):
        place, message = Location(error.filename or place.file, error.lineno), str(error.message)
    elif isinstance(error, jinja2.TemplateNotFound):
        message = f"no template {error.name} is in this directory"
    elif isinstance(error, RecursionError):
        message, hint = "the template includes itself", f'extend "builtin/{template.name}"'
    return input_error(message, place, hint=hint, rule="template")


def yaml_variable(text: str) -> str:
    """Write a GitLab variable's value, and turn off `$X` and `%X%` unless it is `Expanded`."""
    if ("$" in text or "%" in text) and not isinstance(text, Expanded):
        return yaml_value({"value": text, "expand": False})
    return yaml_value(text)
