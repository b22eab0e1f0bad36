import os
from pathlib import Path
from typing import Annotated

import typer

from matrix.check.importer.importing import import_matrix, name_of
from matrix.check.validator.files import File
from matrix.check.validator.validate import resolve_options
from matrix.cli import options as flags
from matrix.cli.files import write_file
from matrix.cli.options import optional_count
from matrix.cli.output import emit, report, say
from matrix.text.limits import MAX_GPUS_PER_NODE
from matrix.text.problem import Location, input_error
from matrix.text.wording import count


def import_(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="PATH...",
            help="A folder, some of its scripts, or a CI file; - is standard input.",
        ),
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The spec to write.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite that file.")] = False,
    workload: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The group of similar jobs to take; by default the largest."
        ),
    ] = None,
    strict: flags.Strict = False,
    trainer: flags.Trainer = None,
    node_type: flags.NodeType = None,
    gpus_per_node: flags.GpusPerNode = None,
) -> None:
    """Turn hand-written jobs into a spec.

    The command is kept word for word. The spec is then rendered and compared with
    the jobs, and whatever differs or is not carried over is a warning.

    Example: jobmatrix import scripts/llama -o llama.yaml
    """
    output = None if output == Path("-") else output
    if output and not force and os.path.isfile(output):  # noqa: PTH113 - it takes any text
        hint = "choose another name, or pass --force"
        raise input_error("the file exists", Location(str(output)), hint=hint, rule="overwrite")
    size = optional_count("--gpus-per-node", gpus_per_node, MAX_GPUS_PER_NODE)
    options = resolve_options(trainer=trainer, node_type=node_type, gpus_per_node=size)
    sources: list[File] = [flags.read_stdin() if file == "-" else file for file in files]
    imported = import_matrix(sources, options, workload)
    if output:
        write_file(output, imported.text.encode())
    else:
        emit(imported.text)
    report(imported.problems)
    for line in imported.assumptions:
        say(f"{name_of(sources)}: {line}")
    wrote = f"wrote {output}; " if output else ""
    same = f"{imported.same:,} of {count(imported.jobs, 'job')}"
    dropped = sum(p.rule == "import-left-out" and p.severity != "note" for p in imported.problems)
    but = f", apart from {count(dropped, 'thing')} not carried over" if dropped else ""
    say(f"{wrote}the spec renders {same} as written{but}")
    failing = ("error", "warning") if strict else ("error",)
    raise typer.Exit(int(any(problem.severity in failing for problem in imported.problems)))
