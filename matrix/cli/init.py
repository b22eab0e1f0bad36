"""`jobmatrix init`: a spec to start from."""

import os
from pathlib import Path
from typing import Annotated

import typer

from matrix.catalog.lookup import DATA, UnknownName, find_workload, workload_names
from matrix.cli.files import write_file
from matrix.cli.output import emit, say
from matrix.cli.overwriting import refuse_foreign_file
from matrix.text.problem import Location, input_error
from matrix.text.resources import SCHEMAS

_SCHEMA = "jobmatrix.schema.json"
_MODELINE = f"""\
# yaml-language-server: $schema={_SCHEMA}
# The line above lets an editor complete and check the keys. `jobmatrix schema` prints that file.
"""


def init(
    workload: Annotated[
        str | None,
        typer.Argument(
            metavar="[WORKLOAD]", help="Start from one of `jobmatrix list workloads`, such as bert."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="The file to write. A JSON Schema for editors goes beside it. "
            "Default: standard output.",
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite an existing file.")] = False,
) -> None:
    """Write a commented starter spec.

    Example: jobmatrix init -o pretrain.yaml
    """
    if workload and Path(workload).suffix in (".yaml", ".yml") and not output:
        output, workload = Path(workload), None  # `init pretrain.yaml`, without the -o
    text = _MODELINE + _starter(workload)
    if not output or output == Path("-"):
        emit(text)
        return
    if os.path.lexists(output) and not force:
        hint = "choose another name, or pass --force to overwrite it"
        raise input_error("the file exists", Location(str(output)), hint=hint, rule="overwrite")
    schema = output.with_name(_SCHEMA)
    if not force:
        refuse_foreign_file(schema, "init -o", '"title": "jobmatrix spec"')
    write_file(output, text.encode())
    write_file(schema, (SCHEMAS / "spec.json").read_bytes())
    say(f"wrote {output} and {_SCHEMA}; next, run jobmatrix plan {output}")


def _starter(workload: str | None) -> str:
    if workload is None:
        return (DATA / "starter.yaml").read_text(encoding="utf-8")
    if source := find_workload(workload):
        return source.text
    raise UnknownName("workload", workload, workload_names())
