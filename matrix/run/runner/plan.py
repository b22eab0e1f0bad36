"""The launch plan: all that the runner knows about a job, apart from the job's variables."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from .system import Refused

_REFERENCE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\}|\$)", re.ASCII)


@dataclass(frozen=True)
class LaunchPlan:
    """What a job launches. It names no scheduler, and its only shell is the user's own.

    Where a comment says "expands", the text may refer to the job's variables as `$NAME`, so that
    one plan serves many jobs and an overridden variable still applies. `$$` is a dollar sign.
    """

    # Which run this is
    root: str = ""  # the directory that holds the spec's submissions; expands
    phase: str = ""
    follows: str = ""  # the phase before
    continues: bool = False  # with the optimizer state and step count of that phase
    is_continued: bool = False  # the next phase, or an `after` job, needs its last checkpoint
    reads_only: bool = False  # it uses its run's checkpoints, and trains nothing

    # What it trains
    global_batch: int = 0
    first_step: int = 0
    last_step: str = ""  # empty when unknown; expands
    schedule: str = ""
    settings: Mapping[str, str] = field(default_factory=dict)  # each one's variable: lr=LR
    constants: Mapping[str, str] = field(default_factory=dict)  # what no variable holds
    variables: tuple[str, ...] = ()  # the spec's own: NAME, or NAME=TEXT for one that expands
    fixed: tuple[str, ...] = ()  # what the trainer cannot change across a checkpoint
    new_flags: tuple[str, ...] = ()  # affect training, and were not passed before run records

    # How it saves and restarts
    progress: str = ""  # the user's or trainer's shell, which prints the last saved step
    must_save: bool = False  # saving nothing is a failure
    protected: str = ""  # a checkpoint, within $CHECKPOINT_DIR, that the trainer must not delete
    restarts: str = ""  # expands
    save_s: str = ""  # expands
    save_signal: str = ""
    hang_timeout: str = ""  # in seconds; 0 is off, and empty is the default
    needs_gib: str = ""  # the room for one checkpoint

    # What it starts
    launcher: str = "torchrun"  # one on each node; "srun" is a task for each GPU; or "single"
    snapshot: bool = False  # it runs from a copy of the repository's tracked files
    script: str = ""  # the user's own, in place of all that follows
    image: str = ""  # expands
    mounts: tuple[str, ...] = ()  # expands
    over_image: tuple[str, ...] = ()  # the variables whose value beats the image's
    defaults: Mapping[str, str] = field(default_factory=dict)  # variables, unless they are set
    setup: str = ""  # the user's shell
    environment: Mapping[str, str] = field(default_factory=dict)  # set after setup; expands
    file_name: str = ""  # a file for the trainer, written into $JOBMATRIX_FILES
    file: str = ""  # its text; expands
    command: str = ""  # the user's shell words
    flags: tuple[str, ...] = ()  # the trainer's, which follow them; expands
    resume_flags: tuple[str, ...] = ()  # and these, once a step is saved; expands


def expand(text: str, variables: Mapping[str, str], *, required: bool = False) -> str:
    """Replace `$NAME` and `${NAME}` in a plan's text. Nothing else in it has a meaning."""

    def value(found: re.Match[str]) -> str:
        name = found[1] or found[2]
        if name and required and not variables.get(name):
            raise Refused(f"{text} needs the variable {name}, which is not set")
        return variables.get(name, "") if name else "$"

    return _REFERENCE.sub(value, text)


def literal(text: str) -> str:
    """Escape a text for a plan, so that nothing in it expands."""
    return text.replace("$", "$$")
