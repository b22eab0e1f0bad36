"""The runner's command line, which generated files call. Only submit.sh's part is for people."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from . import commands, github
from .backends import local
from .backends.kubernetes.allocation import relay
from .backends.kubernetes.pod import run_pod
from .backends.kubernetes.submitter import run_helper
from .backends.kubernetes.survey import release_until_done
from .backends.registry import BACKENDS
from .directories import resumed_destination
from .node_check import answer_line
from .processes import signal_ranks, world_size
from .submission import Submission
from .submit import accepts_changes
from .system import Refused, say, tell


def main(arguments: Sequence[str]) -> int:
    name, *rest = arguments or [""]
    try:
        if name not in _COMMANDS:
            raise Refused("this is the runner, which generated files call; see submit.sh --help")
        return _COMMANDS[name](rest) or 0
    except (Refused, OSError) as error:
        tell(f"jobmatrix: {'stopped' if name == 'supervise' else 'error'}: {error}")
        return error.exit_status if isinstance(error, Refused) else 1
    except KeyboardInterrupt:
        return 130


def _standard_input() -> str:
    return os.fsdecode(sys.stdin.buffer.read())


def _submit_scripts(arguments: Sequence[str]) -> int:
    """Do the work of submit.sh, whose standard input lists each job as `NAME [after NAME]`."""
    folder, backend, report_arguments, *typed = arguments
    parser = argparse.ArgumentParser(
        "submit.sh",
        description="Submit every job, or each JOB and the phases after it. "
        "Run it from the directory that the training command expects.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("patterns", nargs="*", metavar="JOB", help="a job's name, or a pattern")
    add("--wait", action="store_true", help="follow the jobs; exit 0 only if all finish")
    add("--dry-run", action="store_true", help="print what would be submitted")
    add("--test-only", action="store_true", help="ask whether each job would be accepted")
    add("--resume", metavar="DIR", default="", help="continue an earlier submission")
    add(
        "--accept-changes",
        action="store_true",
        help="resume although a training setting was edited",
    )
    options = parser.parse_intermixed_args(typed)

    listed = (line.partition(" after ") for line in _standard_input().splitlines())
    jobs = BACKENDS[backend].rendered_jobs(Path(folder), {name: needs for name, _, needs in listed})
    submitter = commands.submitter_for(BACKENDS[backend])(
        BACKENDS[backend],
        commands.destination_for(jobs[0], options.resume),
        jobs,
        patterns=[re.sub(r"\.(sbatch|yaml)$", "", pattern) for pattern in options.patterns],
        accept=options.accept_changes or accepts_changes(os.environ),
        writes=not (options.dry_run or options.test_only),
    )
    submitter.prepare()
    if not submitter.writes:
        ask = submitter.backend.describe if options.dry_run else submitter.backend.check
        for order in submitter.planned():
            say(ask(order))
        return 0
    submitted = commands.submit_matrix(submitter, [f"{folder}/submit.sh", *options.patterns])
    # With a selection, the spec's other jobs are not missing.
    report_arguments = "" if options.patterns else report_arguments
    return commands.wait_for(submitted, report_arguments) if options.wait else 0


def _pipeline_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("runner", allow_abbrev=False)
    for flag in ("--name", "--pipeline", "--file"):
        parser.add_argument(flag, required=True)
    parser.add_argument("--log", type=Path)
    return parser


def _pipeline_job(arguments: Sequence[str]) -> int:
    """Run one job of a pipeline. The options after `--` go to its back end."""
    parser = _pipeline_parser()
    parser.add_argument("--on", choices=BACKENDS, required=True)
    parser.add_argument("--shell", type=int, default=0)
    parser.add_argument("options", nargs="*")
    given = parser.parse_args(arguments)
    me = commands.PipelineJob(given.name, given.pipeline, given.file, given.log)
    backend = BACKENDS[given.on]
    return commands.run_pipeline_job(me, backend, _standard_input(), given.options, given.shell)


def _stop_pipeline_job(arguments: Sequence[str]) -> None:
    parser = _pipeline_parser()
    parser.add_argument("--submission", type=Path, required=True)
    given = parser.parse_args(arguments)
    if (folder := commands.reachable(given.submission)).is_dir():
        me = commands.PipelineJob(given.name, given.pipeline, given.file, given.log)
        commands.stop_pipeline_job(me, resumed_destination(folder).submission)


def _local_job(arguments: Sequence[str]) -> None:
    directory, job_id, after, *numbers = arguments
    files = local.JobFiles(Submission(Path(directory)), job_id)
    local.run_job(files, sys.stdin.buffer.read(), after, *map(int, numbers))


_COMMANDS: dict[str, Callable[[Sequence[str]], int | None]] = {
    "submit": _submit_scripts,
    "job": _pipeline_job,
    "stop": _stop_pipeline_job,
    "github-submit": lambda arguments: github.submit_runs(*arguments),
    "github-follow": lambda arguments: github.follow_runs(*arguments),
    "github-cancel": lambda _: github.cancel_runs(),
    "github-summarize": lambda arguments: github.summarize(*arguments),
    "supervise": lambda _: commands.supervise(_standard_input()),
    # The runner calls these itself.
    "signal-ranks": lambda arguments: say(signal_ranks(*arguments)),
    "check-node": lambda arguments: say(answer_line(*arguments)),
    "world-size": lambda arguments: say(world_size(*arguments)),
    "kubernetes-pod": run_pod,
    "kubernetes-relay": lambda arguments: relay(*arguments),
    "kubernetes-helper": lambda arguments: run_helper(*arguments),
    "kubernetes-release": lambda arguments: release_until_done(Path(arguments[0])),
    "local-job": _local_job,
    "local-kill": lambda arguments: local.kill_job(arguments[0]),
}
