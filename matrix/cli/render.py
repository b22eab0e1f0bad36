"""Write a target's files without losing a hand-written one, or check that they are current."""

import os
from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from matrix.check.launch.solution import check_launch
from matrix.cli import selection as flags
from matrix.cli.files import write_file
from matrix.cli.options import usage_error
from matrix.cli.output import emit, report, say
from matrix.run.targets import TARGETS, Target
from matrix.run.targets.generated import (
    Options,
    describe_changes,
    existing_text,
    is_generated,
    render_arguments,
)
from matrix.run.targets.gitlab import STYLES
from matrix.run.targets.shell import shell_word
from matrix.text.problem import (
    JobmatrixError,
    Location,
    NoSolution,
    Problem,
    has_errors,
    input_error,
)
from matrix.text.source import repository_root
from matrix.text.wording import count

Style = Enum("Style", {name: name for name in STYLES}, type=str)  # type: ignore[misc]
Format = Enum("Format", {name: name for name in TARGETS}, type=str)  # type: ignore[misc]


def render(
    context: typer.Context,
    spec: flags.SpecArgument,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The file to write; for slurm, a directory."),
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
    """Solve a spec and write its pipeline.

    Example: jobmatrix render llama3-8b --nodes 16,64 -o llama.gitlab-ci.yml
    """
    target = TARGETS[format.value]
    chosen = flags.Selection(
        spec, nodes, node_type, phase, global_batch, lr, only, skip_infeasible, candidates
    )
    how: list[str | Path] = ["--format", format.value] if format.value != "gitlab" else []
    how += ["--style", style.value] if style.value != "anchors" and not how else []
    how += ["--templates", templates] if templates else []
    if output == Path("-"):
        output = None
    if check and not output:
        _check_by_header(context, Path(spec), has_flags=bool(how) or any(chosen[1:]))
        return
    if target.main_file and not output:
        raise usage_error(f"--format {format.value} writes several files", "add -o DIR")

    loaded, evidence = chosen.load()
    solution = chosen.solve(loaded, evidence, target.check)
    problems = list(solution.problems)
    if not has_errors(problems):
        problems += check_launch(solution)
    if has_errors(problems):
        raise NoSolution(*problems)
    report(problem for problem in problems if problem.severity != "note")

    source, selection = _shell_word(loaded.path or loaded.name), chosen.flags(loaded)
    command = " ".join(["jobmatrix render", source, *map(_shell_word, [*selection, *how])])
    # With a selection, `report` would look for other jobs than these.
    report_arguments = "" if selection else f" --spec {source}"
    part = chosen.part(loaded)
    options = Options(command, output or Path(), style.value, templates, part, report_arguments)
    files, jobs = target.files(solution, options), count(len(solution), "job")
    if not output:
        emit("".join(files.values()))
    elif check:
        _check(target, output, files, command)
        say(f"{output} is current ({jobs})")
    else:
        changed = _write(target, output, files, force=force)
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


def _check_by_header(context: typer.Context, path: Path, *, has_flags: bool) -> None:
    """The header's words become `render`'s own arguments. No shell ever sees them."""
    main_files = [target.main_file for target in TARGETS.values() if target.main_file]
    texts = (existing_text(file) for file in (path, *(path / name for name in main_files)))
    arguments = render_arguments(next(filter(None, texts), ""))
    if not arguments:
        state = "has no header from jobmatrix" if os.path.lexists(path) else "is not there"
        message = f"--check needs a generated file, and {path} {state}"
        raise usage_error(message, "for a spec, add -o FILE")
    if has_flags:
        raise usage_error(f"the header of {path} gives the flags", "or name the spec, with -o FILE")
    # Paths in a header start at the repository's root, or else where it was written.
    folder, before = Path(os.path.normpath(path.absolute())).parent, Path.cwd()
    bases = [repository_root(folder) or before, before, folder]
    base = next((base for base in bases if os.path.isfile(base / arguments[0])), bases[0])  # noqa: PTH113
    output = os.path.relpath(path, base)
    try:
        # --check comes first, where no word of the header can take it for its value.
        words = ["--check", *arguments, f"--output={output}"]
        inner = context.command.make_context("render", words, help_option_names=[])
    except Exception as error:  # typer does not export the class of usage errors
        message = f"the header's command is damaged: {error}"
        raise input_error(message, Location(str(path)), hint="render the file again") from None
    if TARGETS[Format(inner.params["format"]).value].main_file and not path.is_dir():
        inner.params["output"] = Path(output).parent  # one script stands for its directory
    os.chdir(base)
    try:
        context.command.invoke(inner)
    finally:
        os.chdir(before)


def _write(target: Target, output: Path, files: Mapping[Path, str], *, force: bool) -> bool:
    """Returns whether anything changed. One hand-written file in the way stops it all."""
    leftovers = [path for path in target.own_files(output) if path not in files]
    if not force:
        old = {path: existing_text(path) for path in files}
        for path, text in old.items():
            if text and text.strip() and not is_generated(text):
                message = "jobmatrix did not generate this file, so it is left as it is"
                other = "directory" if target.main_file else "name and `include` it"
                hint = f"choose another {other}, or pass --force to overwrite it"
                raise input_error(message, Location(str(path)), hint=hint, rule="overwrite")
        # git may have converted the line ends: YAML can keep them, and a script cannot.
        files = {p: text for p, text in files.items() if target.main_file or old[p] != text}
    written = [
        write_file(path, text.encode(), executable=path.name == target.main_file)
        for path, text in files.items()
    ]
    for path in leftovers:
        try:
            path.unlink()
        except OSError as error:
            message = f"cannot remove the stale script: {error.strerror}"
            raise input_error(message, Location(str(path)), rule="output") from None
        say(f"removed {path}")
    return any(written) or bool(leftovers)


def _check(target: Target, output: Path, files: Mapping[Path, str], command: str) -> None:
    texts = {path: existing_text(path) for path in (*target.own_files(output), *files)}
    old = {path: text for path, text in texts.items() if text is not None}
    state = "stale" if os.path.lexists(output) else "missing"
    changes = describe_changes(old, files) if state == "stale" else []
    for line in changes:
        say(line)
    if changes or state == "missing":
        message = f"the {'directory' if target.main_file else 'file'} is {state}"
        hint = f"run {command} -o {_shell_word(output)}"
        raise JobmatrixError(Problem("stale", "error", message, Location(str(output)), hint=hint))
