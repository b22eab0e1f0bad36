import sys
from collections import Counter
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from matrix.check.validator import validate as validator
from matrix.check.validator.files import NOT_TRAINING
from matrix.check.validator.validate import Report
from matrix.cli import options as flags
from matrix.cli import validate_report
from matrix.cli.files import write_file
from matrix.cli.options import optional_count, split_list
from matrix.cli.output import emit, emit_json, format_problem, say
from matrix.text.limits import MAX_GPUS_PER_NODE, MAX_NODES
from matrix.text.problem import InputError, input_error
from matrix.text.wording import count, listing, some

# For each count of `Report.unchecked`, the phrase and the noun that is counted.
_NOT_CHECKED = {
    "batch": ("the batch of {}", "job"),
    "rate": ("the learning rate of {}", "job"),
    "configs": ("{}", "missing config"),
    "files": ("{}", "unreadable file"),
    "parts": ("{} that could not be followed", "line"),
}


class Format(str, Enum):
    text = "text"
    json = "json"
    codequality = "codequality"
    junit = "junit"
    github = "github"


def validate(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="PATH...",
            help="CI files, scripts, manifests, configs or directories; - is standard input.",
        ),
    ],
    spec: Annotated[
        str | None,
        typer.Option(
            "--spec", metavar="SPEC", help="Compare with this spec, or with a built-in one."
        ),
    ] = None,
    fix: Annotated[
        bool, typer.Option("--fix", help="Repair jobs that contradict themselves or the spec.")
    ] = False,
    unsafe_fixes: Annotated[
        bool,
        typer.Option("--unsafe-fixes", help="With --fix, also make a job agree with the majority."),
    ] = False,
    diff: Annotated[bool, typer.Option("--diff", help="Show the fixes; write nothing.")] = False,
    changed: Annotated[
        bool,
        typer.Option(
            "--changed",
            help="Compare each file with its folder, and report only clear problems (for hooks).",
        ),
    ] = False,
    strict: flags.Strict = False,
    format: Annotated[Format, typer.Option(help="How to print the report.")] = Format.text,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="RULE,...", help="Rules to leave out.")
    ] = None,
    trainer: flags.Trainer = None,
    node_type: flags.NodeType = None,
    gpus_per_node: flags.GpusPerNode = None,
    gpus: Annotated[
        str | None, typer.Option(metavar="N", help="GPUs in all, for a file that does not say.")
    ] = None,
    model: Annotated[
        str | None,
        typer.Option("--model", metavar="MODEL", help="Also check that this model fits each job."),
    ] = None,
) -> None:
    """Check the batches, learning rates and allocations of hand-written jobs.

    Example: jobmatrix validate .gitlab-ci.yml --fix
    """
    if diff and format is not Format.text:
        raise input_error("--diff prints a diff, so it takes no --format", rule="usage")
    if unsafe_fixes and not (fix or diff):
        raise input_error("--unsafe-fixes needs --fix, or --diff for a preview", rule="usage")
    filtering = fix and not diff and "-" in files
    if filtering and (len(files) > 1 or format is not Format.text):
        message = "with --fix, - prints the fixed text, so it takes no other file and no --format"
        raise input_error(message, rule="usage")
    stdin = flags.read_stdin() if "-" in files else None
    report = validator.validate(
        [stdin if stdin and file == "-" else file for file in files],
        spec=spec,
        trainer=trainer,
        node_type=node_type,
        gpus_per_node=optional_count("--gpus-per-node", gpus_per_node, MAX_GPUS_PER_NODE),
        gpus=optional_count("--gpus", gpus, MAX_NODES * MAX_GPUS_PER_NODE),
        model=model,
        ignore=[name for names in ignore or () for name in split_list("--ignore", names)],
        fix=fix or diff,
        unsafe_fixes=unsafe_fixes,
        changed=changed,
    )
    failing = ("error", "warning") if strict else ("error",)
    if diff:
        emit(
            "".join(
                validate_report.diff(change, report.secrets, sys.stdout.isatty())
                for change in report.changes
            )
        )
    elif stdin and filtering:
        emit(next((c.new for c in report.changes if c.old is stdin), stdin).text)
    if not diff:
        _write(report)
    _print(report, format, failing, aside=diff or filtering)
    for line in report.assumptions:
        say(line)
    if report.skipped and not changed:
        say(f"could not read {some(report.skipped)}")
    is_counted = report.jobs or report.passed_over or any(report.unchecked.values())
    if is_counted or len(report.problems) > len(report.unreadable):
        say(_summary(report, "would fix" if diff else "fixed" if fix else None, changed))
    if report.unreadable:
        raise typer.Exit(InputError.exit_status)
    unfixed = (*report.problems, *(report.fixed if diff else ()))
    raise typer.Exit(int(any(problem.severity in failing for problem in unfixed)))


def _write(report: Report) -> None:
    for change in report.changes:
        if change.new.name != flags.STDIN:
            write_file(Path(change.new.name), change.new.encode(change.new.text))
    for problem in report.fixed:
        place = problem.location
        where = f"{place.file}:{place.line}: " if place else ""
        say(f"{where}fixed: {problem.message} [{problem.rule}]")


def _print(report: Report, format: Format, failing: tuple[str, ...], aside: bool) -> None:
    """Print the problems; with `aside`, to standard error, since a diff or a file is the output."""
    if format is Format.json:
        emit_json(report.to_json())
    elif format is Format.junit:
        emit(validate_report.junit(report, failing))
    elif format is Format.github:
        emit(validate_report.github_annotations(report))
    elif format is Format.codequality:
        emit_json(validate_report.code_quality(report))
    # Input that cannot be read is a failure, not a result.
    sys.stderr.write("".join(map(format_problem, report.unreadable)))
    if format is Format.text:
        problems = validate_report.with_repair_notes(report)[len(report.unreadable) :]
        text = "".join(map(format_problem, problems))
        sys.stderr.write(text) if aside else emit(text)


def _summary(report: Report, fixed: str | None, changed: bool) -> str:
    """The last line. `fixed` is the verb for the repairs, if any were asked for."""
    tally = Counter(problem.severity for problem in report.problems)
    found = [count(tally[kind], kind) for kind in ("error", "warning", "note") if tally[kind]]
    gaps = [
        _NOT_CHECKED[what][0].format(count(number, _NOT_CHECKED[what][1]))
        for what, number in report.unchecked.items()
        if number
    ]
    is_partial = gaps or changed or not report.jobs  # --changed leaves some warnings out
    clean = "no errors in what was checked" if is_partial else "no problems"
    summary = f"{count(len(report.jobs), 'training job')}: {listing(found, 'and') or clean}"
    if report.fixed:
        summary = f"{fixed} {count(len(report.fixed), 'problem')}; {summary} left"
    elif fixed and tally["error"] and not report.unproven:
        summary += "; no repair is certain, so edit by hand"
    parts = [
        summary,
        f"--fix repairs {report.fixable:,}" if report.fixable else "",
        f"--unsafe-fixes repairs {len(report.unproven):,}" if report.unproven else "",
    ]
    if gaps:
        is_explained = any(problem.rule == "unchecked" for problem in report.problems)
        cure = "" if is_explained else " (name a file to see why)"
        parts.append(f"not checked: {listing(gaps, 'and')}{cure}")
    if others := report.passed_over:
        tools = others.get(NOT_TRAINING)
        among = f" ({tools:,} for tests, inference or other tools)" if tools else ""
        parts.append(f"passed over {count(sum(others.values()), 'other file')}{among}")
    return "; ".join(filter(None, parts))
