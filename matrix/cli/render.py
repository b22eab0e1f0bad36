"""`jobmatrix render`: write a spec's pipeline or scripts, or check that they are current."""

import os
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from matrix.api import launchable
from matrix.cli import selection as flags
from matrix.cli.generated_files import check_files, write_files
from matrix.cli.options import usage_error
from matrix.cli.output import emit, report, say
from matrix.plan.spec.cluster import BACKENDS
from matrix.run.targets import TARGETS
from matrix.run.targets.generated import (
    RUNNER_LINE,
    Options,
    existing_text,
    render_arguments,
)
from matrix.run.targets.gitlab import STYLES
from matrix.run.targets.shell import shell_word
from matrix.text.problem import (
    Location,
    input_error,
)
from matrix.text.source import repository_root
from matrix.text.wording import count

Style = Enum("Style", {name: name for name in STYLES}, type=str)  # type: ignore[misc]
Backend = Enum("Backend", {name: name for name in BACKENDS}, type=str)  # type: ignore[misc]
Format = Enum("Format", {name: name for name in TARGETS}, type=str)  # type: ignore[misc]


def render(
    context: typer.Context,
    spec: flags.SpecArgument,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="The file to write, or the directory for scripts or manifests."
        ),
    ] = None,
    check: Annotated[
        bool,
        typer.Option(
            "--check",
            help="Write nothing; exit 1 if the output is stale. Give it a generated file "
            "in place of SPEC, and its header supplies the rest.",
        ),
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Overwrite a file that jobmatrix did not generate.")
    ] = False,
    style: Annotated[Style, typer.Option(help="How jobs share their templates.")] = Style[
        "anchors"
    ],
    format: Annotated[Format, typer.Option(help="What to write.")] = Format["gitlab"],
    on: Annotated[
        Backend | None,
        typer.Option(help="Where a pipeline's jobs run. Default: as the spec says."),
    ] = None,
    templates: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Templates that override the built-in ones.")
    ] = None,
    nodes: flags.Nodes = None,
    node_type: flags.NodeTypes = None,
    phase: flags.Phases = None,
    global_batch: flags.Batches = None,
    lr: flags.Rates = None,
    only: flags.Only = None,
    skip_infeasible: flags.SkipInfeasible = False,
    candidates: flags.Candidates = None,
) -> None:
    """Solve a spec and write its pipeline, or write a generated file again.

    Example: jobmatrix render llama3-8b --nodes 16,64 -o llama.gitlab-ci.yml
    """
    target = TARGETS[format.value]
    chosen = flags.Selection(
        spec, nodes, node_type, phase, global_batch, lr, only, skip_infeasible, candidates
    )
    how: list[str | Path] = ["--format", format.value] if format.value != "gitlab" else []
    how += ["--style", style.value] if style.value != "anchors" and not how else []
    how += ["--on", on.value] if on and not target.backend else []
    how += ["--templates", templates] if templates else []
    if output == Path("-"):
        output = None
    if not output and (check or _header_arguments(Path(spec))):
        _render_by_header(context, Path(spec), check, has_flags=bool(how) or any(chosen[1:]))
        return
    if templates and not target.takes_templates:
        cure = "change its jobs with launch.setup, launch.script or slurm.options"
        hint = f"render the spec without --templates, and {cure}"
        raise usage_error(f"--format {format.value} has no templates", hint)
    if on and target.backend not in (None, on.value):
        raise usage_error(f"--format {format.value} cannot run on {on.value}", "leave --on out")
    if target.main_file and not output:
        raise usage_error(f"--format {format.value} writes several files", "add -o DIR")

    loaded, evidence = chosen.load(on.value if on else target.backend)
    solution = launchable(chosen.solve(loaded, evidence, target.check))
    problems = solution.problems
    report(problem for problem in problems if problem.severity != "note")

    source, selection = _shell_word(loaded.path or loaded.name), chosen.flags(loaded)
    command = " ".join(["jobmatrix render", source, *map(_shell_word, [*selection, *how])])
    # With a selection, `report` would look for other jobs than these.
    report_arguments = "" if selection else f" --spec {source}"
    part = chosen.part(loaded)
    # A device or a pipe is as standard output, whose jobs use the installed jobmatrix.
    with_runner = output is not None and (
        output.is_file() or output.is_dir() or not output.exists()
    )
    if check and output and output.is_file():  # it may have come from standard output
        with_runner = RUNNER_LINE in (existing_text(output) or "")
    options = Options(
        command, output or Path(), style.value, templates, part, with_runner, report_arguments
    )
    files, jobs = target.files(solution, options), count(len(solution), "job")
    if not output:
        emit("".join(files.values()))
    elif check:
        check_files(target, output, files, f"{command} -o {_shell_word(output)}")
        say(f"{output} is current ({jobs})")
    else:
        changed = write_files(target, output, files, with_runner=with_runner, force=force)
        say(f"{'wrote' if changed else 'unchanged:'} {output} ({jobs})")
    # Last, where a terminal still shows them after a long pipeline.
    report(problem for problem in problems if problem.severity == "note")


def _shell_word(word: str | Path) -> str:
    """A path is the same on every machine: from the repository's root, and never absolute."""
    if isinstance(word, str):
        return shell_word(word)
    absolute = Path(os.path.normpath(word.absolute()))
    if root := repository_root(absolute.parent):
        word = absolute.relative_to(root)
    text = word.name if word.is_absolute() else word.as_posix()
    return shell_word(f"./{text}" if text.startswith("-") else text)


def _header_arguments(path: Path) -> list[str] | None:
    """What the header of a generated file or directory passes to `render`."""
    main_files = [target.main_file for target in TARGETS.values() if target.main_file]
    texts = (existing_text(file) for file in (path, *(path / name for name in main_files)))
    return render_arguments(next(filter(None, texts), ""))


def _render_by_header(context: typer.Context, path: Path, check: bool, *, has_flags: bool) -> None:
    """The header's words become `render`'s own arguments. No shell ever sees them."""
    arguments = _header_arguments(path)
    if not arguments:
        state = "has no header from jobmatrix" if os.path.lexists(path) else "is not there"
        message = f"--check needs a generated file, and {path} {state}"
        raise usage_error(message, "for a spec, add -o FILE")
    if has_flags:
        raise usage_error(f"the header of {path} gives the flags", "or name the spec, with -o FILE")
    # Paths in a header start at the repository's root, or else where it was written.
    folder, before = Path(os.path.normpath(path.absolute())).parent, Path.cwd()
    bases = [repository_root(folder) or before, before, folder]
    spec = arguments[0]
    base = next((base for base in bases if os.path.isfile(base / spec)), bases[0])  # noqa: PTH113
    output = os.path.relpath(path, base)
    try:
        inner = context.command.make_context("render", arguments, help_option_names=[])
    except Exception as error:  # typer does not export the class of usage errors
        message = f"the header's command is damaged: {error}"
        raise input_error(message, Location(str(path)), hint="render the file again") from None
    # No word of a header can choose where to write, or whether to.
    inner.params.update(output=Path(output), check=check, force=False)
    if TARGETS[Format(inner.params["format"]).value].main_file and not path.is_dir():
        inner.params["output"] = Path(output).parent  # one script stands for its directory
    os.chdir(base)
    try:
        context.command.invoke(inner)
    finally:
        os.chdir(before)
