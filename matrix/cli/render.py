"""`jobmatrix render`: write a spec's jobs as files, or check that those files are current."""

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
from matrix.cli.selection import Backend
from matrix.run.targets import TARGETS
from matrix.run.targets.generated import (
    RUNNER_LINE,
    Options,
    existing_text,
    render_arguments,
)
from matrix.run.targets.gitlab import STYLES
from matrix.run.targets.shell import shell_word
from matrix.text.problem import Location, input_error
from matrix.text.source import repository_root
from matrix.text.wording import count

Style = Enum("Style", {name: name for name in STYLES}, type=str)  # type: ignore[misc]
Format = Enum("Format", {name: name for name in TARGETS}, type=str)  # type: ignore[misc]

_DEFAULT_FORMAT = Format["gitlab"]
_DEFAULT_STYLE = Style["anchors"]


def render(
    context: typer.Context,
    spec: flags.SpecOrGeneratedFile,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="The file to write, or the directory for Slurm or Kubernetes. "
            "Default: standard output.",
        ),
    ] = None,
    check: Annotated[
        bool,
        typer.Option(
            "--check",
            help="Write nothing. Show what would change, and exit with 1 if anything would.",
        ),
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Overwrite a file that jobmatrix did not generate.")
    ] = False,
    format: Annotated[
        Format,
        typer.Option(
            help="Write a GitLab pipeline, a GitHub workflow, Slurm scripts "
            "or Kubernetes manifests."
        ),
    ] = _DEFAULT_FORMAT,
    on: Annotated[
        Backend | None,
        typer.Option(
            help="Where the jobs of a pipeline or workflow run. Default: kubernetes if the spec "
            "has that section and no slurm section, and otherwise slurm."
        ),
    ] = None,
    style: Annotated[
        Style, typer.Option(help="The YAML by which a GitLab pipeline's jobs share their keys.")
    ] = _DEFAULT_STYLE,
    templates: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A directory with your own template for the pipeline."),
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
    """Write a spec's jobs for GitLab, GitHub, Slurm or Kubernetes.

    Given a generated file or directory in place of a spec, write it again with the same flags.

    Example: jobmatrix render llama3-8b --nodes 16,64 -o llama.gitlab-ci.yml
    """
    target = TARGETS[format.value]
    chosen = flags.Selection(
        spec, nodes, node_type, phase, global_batch, lr, only, skip_infeasible, candidates
    )
    output_flags = _output_flags(format, style, on, templates)
    if output == Path("-"):
        output = None
    if not output and (check or _header_arguments(Path(spec))):
        has_flags = bool(output_flags) or chosen.has_flags
        _render_by_header(context, Path(spec), check, has_flags=has_flags)
        return
    _check_flags(format, on, templates)
    _check_output(format, output)

    loaded, evidence = chosen.load(on.value if on else target.backend)
    solution = launchable(chosen.solve(loaded, evidence, target.check))
    problems = solution.problems
    report(problem for problem in problems if problem.severity != "note")

    source, selection = _shell_word(loaded.path or loaded.name), chosen.flags(loaded)
    command = " ".join(["jobmatrix render", source, *map(_shell_word, [*selection, *output_flags])])
    with_runner = _has_runner_folder(output, check)
    options = Options(
        command=command,
        output=output or Path(),
        style=style.value,
        templates=templates,
        part=chosen.part(loaded),
        with_runner=with_runner,
        # Given the spec, `report` would also look for the jobs that a selection leaves out.
        report_arguments="" if selection else f" --spec {source}",
    )
    files = target.files(solution, options)
    jobs = count(len(solution) + len(solution.after_jobs), "job")
    if not output:
        emit("".join(files.values()))
    elif check:
        check_files(target, output, files, f"{command} -o {_shell_word(output)}")
        say(f"{output} is current ({jobs})")
    else:
        changed = write_files(target, output, files, with_runner=with_runner, force=force)
        say(f"{'wrote' if changed else 'unchanged:'} {output} ({jobs})")
    # Notes come last, so that a long pipeline does not scroll them off the terminal.
    report(problem for problem in problems if problem.severity == "note")


def _output_flags(
    format: Format, style: Style, on: Backend | None, templates: Path | None
) -> list[str | Path]:
    """List the flags that change how the jobs are written, for the file's header to record."""
    words: list[str | Path] = []
    if format is not _DEFAULT_FORMAT:
        words += ["--format", format.value]
    elif style is not _DEFAULT_STYLE:
        words += ["--style", style.value]
    if on and not TARGETS[format.value].backend:
        words += ["--on", on.value]
    if templates:
        words += ["--templates", templates]
    return words


def _check_flags(format: Format, on: Backend | None, templates: Path | None) -> None:
    """Refuse a flag that this format cannot follow."""
    target = TARGETS[format.value]
    if templates and not target.takes_templates:
        cure = "change its jobs with launch.setup, launch.script or slurm.options"
        hint = f"render the spec without --templates, and {cure}"
        raise usage_error(f"--format {format.value} has no templates", hint)
    if on and target.backend not in (None, on.value):
        raise usage_error(f"--format {format.value} cannot run on {on.value}", "leave --on out")


def _check_output(format: Format, output: Path | None) -> None:
    """Refuse an -o that does not suit the format, which mostly means a forgotten --format."""
    if TARGETS[format.value].main_file:
        if not output:
            raise usage_error(f"--format {format.value} writes several files", "add -o DIR")
    elif output and os.path.isdir(output):  # noqa: PTH112 - unlike Path's, it takes any text
        message = f"{output} is a directory, but --format {format.value} writes one file"
        raise usage_error(message, "name a file, or use --format slurm or --format kubernetes")
    elif output and format.value == "gitlab" and output.absolute().match(".github/workflows/*"):
        message = f"{output} would hold a GitLab pipeline, which GitHub cannot run"
        raise usage_error(message, "add --format github")


def _has_runner_folder(output: Path | None, check: bool) -> bool:
    """Whether the jobs call a copy of the runner in .jobmatrix/, and not an installed jobmatrix."""
    if output is None:
        return False
    if check and output.is_file():  # it may have been redirected from standard output
        return RUNNER_LINE in (existing_text(output) or "")
    is_device_or_pipe = output.exists() and not (output.is_file() or output.is_dir())
    return not is_device_or_pipe


def _shell_word(word: str | Path) -> str:
    """Quote a word for the header. A path starts at the repository's root, so any clone agrees."""
    if isinstance(word, str):
        return shell_word(word)
    absolute = Path(os.path.normpath(word.absolute()))
    if root := repository_root(absolute.parent):
        word = absolute.relative_to(root)
    text = word.name if word.is_absolute() else word.as_posix()
    return shell_word(f"./{text}" if text.startswith("-") else text)


def _header_arguments(path: Path) -> list[str] | None:
    """Read `render`'s arguments from the header of a generated file or directory, if it is one."""
    main_files = [target.main_file for target in TARGETS.values() if target.main_file]
    texts = (existing_text(file) for file in (path, *(path / name for name in main_files)))
    return render_arguments(next(filter(None, texts), ""))


def _render_by_header(context: typer.Context, path: Path, check: bool, *, has_flags: bool) -> None:
    """Run `render` with the arguments in a generated file's header. No shell ever sees them."""
    arguments = _header_arguments(path)
    if not arguments:
        state = "has no header from jobmatrix" if os.path.lexists(path) else "is not there"
        message = f"--check needs a generated file, and {path} {state}"
        raise usage_error(message, "for a spec, add -o FILE")
    if has_flags:
        message = f"{path} is a generated file, so its header gives the flags"
        raise usage_error(message, f"to change them, run jobmatrix render SPEC FLAGS -o {path}")
    # Paths in a header start at the repository's root, or else where it was written.
    folder, start = Path(os.path.normpath(path.absolute())).parent, Path.cwd()
    bases = [repository_root(folder) or start, start, folder]
    spec = arguments[0]
    base = next((base for base in bases if os.path.isfile(base / spec)), bases[0])  # noqa: PTH113
    output = os.path.relpath(path, base)
    try:
        inner = context.command.make_context("render", arguments, help_option_names=[])
    except Exception as error:  # typer does not export the class of usage errors
        message = f"the header's command is damaged: {error}"
        raise input_error(message, Location(str(path)), hint="render the file again") from None
    if Path(spec).suffix in (".yaml", ".yml") and not os.path.lexists(base / spec):
        message = f"it was rendered from {spec}, which is not there"
        hint = "if the spec has moved, correct its path in the file's header, and render the file"
        raise input_error(message, Location(str(path)), hint=hint)
    # No word of a header can choose where to write, or whether to.
    inner.params.update(output=Path(output), check=check, force=False)
    if TARGETS[Format(inner.params["format"]).value].main_file and not path.is_dir():
        inner.params["output"] = Path(output).parent  # one script stands for its directory
    os.chdir(base)
    try:
        context.command.invoke(inner)
    finally:
        os.chdir(start)
