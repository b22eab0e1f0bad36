"""A job's script: `export` lines, then the call that hands its plan to the supervisor."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Sequence

from .job import Job
from .plan_text import parse_plan
from .system import Refused

_PLAN = re.compile(r"<<'PLAN'\n(.*\n)PLAN\n?\Z", re.DOTALL)


def supervisor_call(plan_text: str, find_runner: str = "$JOBMATRIX_RUNNER") -> str:
    """Write the last lines of a job's script, which hand its plan to the supervisor.

    The here-document is quoted, and no line of a plan can be `PLAN`, so the shell changes nothing.
    """
    return f"exec python3 \"{find_runner}\" supervise <<'PLAN'\n{plan_text}PLAN\n"


def read_job(name: str, script: str, needs: str = "", options: Sequence[str] = ()) -> Job:
    """Read a job from its script, and run the `export` lines here to get its variables."""
    plan = _PLAN.search(script)
    if not plan:
        raise Refused(f"the script of {name} has no plan; render it again")
    exports = re.findall(r"(?m)^export .*\n", script[: plan.start()])
    printed = subprocess.run(
        ["bash", "-s"],
        input=os.fsencode("".join([*exports, "command -p env -0"])),
        stdout=subprocess.PIPE,
        check=False,
    ).stdout
    variables = dict(
        entry.split("=", 1) for entry in os.fsdecode(printed).split("\0") if "=" in entry
    )
    return Job(
        name, parse_plan(plan[1], variables), variables, needs, script, options=tuple(options)
    )
