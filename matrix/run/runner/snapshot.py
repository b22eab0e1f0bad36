"""Copy a repository's tracked files into a submission, out of the reach of later edits."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from .job import Job
from .submission import Submission
from .system import Refused, read_json, write_json

SNAPSHOT_VARIABLE = "JOBMATRIX_SNAPSHOT"  # the file that describes a job's copy

_CODE = (".py", ".sh", ".toml", ".yaml", ".yml")
_CHECKOUT_VARIABLES = ("PWD", "SLURM_SUBMIT_DIR", "CI_PROJECT_DIR", "GITHUB_WORKSPACE")


def _git(*arguments: str | Path) -> bytes:
    command = ["git", "--no-optional-locks", *map(str, arguments)]
    try:
        return subprocess.run(command, capture_output=True, timeout=60, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return b""


def code_version(variables: Mapping[str, str]) -> tuple[str, str]:
    """The commit that a job runs from, and a digest of the uncommitted changes."""
    if path := variables.get(SNAPSHOT_VARIABLE):
        described = read_json(Path(path))
        return described["commit"], described["uncommitted"]
    commit = _git("rev-parse", "HEAD").decode().strip()
    changes = _git("diff", "HEAD", "--no-ext-diff") if commit else b""
    return commit, f"{zlib.crc32(changes):08x}" if changes else ""


def _tracked() -> tuple[Path, list[Path]]:
    """The repository's root, and its tracked files that exist."""
    root = Path(os.fsdecode(_git("rev-parse", "--show-toplevel").rstrip(b"\n")))
    if not root.is_absolute():
        raise Refused(f"launch.snapshot copies a git repository, and {Path.cwd()} is not in one")
    names = os.fsdecode(_git("-C", root, "ls-files", "-z", "--recurse-submodules")).split("\0")
    paths = (root / name for name in dict.fromkeys(names))
    return root, [path for path in paths if path.is_file() or path.is_symlink()]


def check_tracked(jobs: Sequence[Job]) -> None:
    """Refuse a job whose program or config file would be missing from the copy."""
    root, files = _tracked()
    for name in sorted({name for job in jobs for name in _named_files(job)}):
        path = (Path.cwd() / name).resolve()
        if path.is_file() and root in path.parents and path not in files and name[0] != "/":
            raise Refused(f"launch.snapshot copies only tracked files; run `git add {name}`")


def _named_files(job: Job) -> list[str]:
    """The job's program, and the other words of its command that name code or a config."""
    words = re.findall(r"""[^\s='"]+""", job.plan.command)
    return [job.plan.script or "".join(words[:1]), *(w for w in words if w.endswith(_CODE))]


def take_snapshot(submission: Submission) -> str:
    """Copy the files as they are now. Returns the value for SNAPSHOT_VARIABLE."""
    root, files = _tracked()
    commit, uncommitted = code_version({})
    folder = submission.metadata / "code" / f"{commit[:8] or 'new'}-{os.urandom(4).hex()}"
    here = folder / Path.cwd().relative_to(root)
    here.mkdir(parents=True)
    for path in files:
        copy = folder / path.relative_to(root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink() and root not in path.resolve().parents:
            copy.symlink_to(path.resolve())  # a relative link to data would lead nowhere
        else:
            shutil.copy2(path, copy, follow_symlinks=False)
    described = {"commit": commit, "uncommitted": uncommitted, "root": str(root), "here": str(here)}
    write_json(folder.with_suffix(".json"), described)
    return str(folder.with_suffix(".json"))


def enter_snapshot(variables: Mapping[str, str]) -> dict[str, str]:
    """Change to the job's copy, and return the variables with checkout paths pointing into it."""
    path = variables.get(SNAPSHOT_VARIABLE)
    described = read_json(Path(path)) if path else None
    if not (path and described):
        raise Refused("launch.snapshot has no copy to run from; submit the job with submit.sh")
    os.chdir(described["here"])

    def in_the_copy(entry: str) -> str:
        place = Path(entry).resolve()
        if not (entry.startswith("/") and place.is_relative_to(described["root"])):
            return entry
        copy = Path(path).with_suffix("") / place.relative_to(described["root"])
        return str(copy) if copy.exists() else entry

    return {
        name: os.pathsep.join(map(in_the_copy, value.split(os.pathsep)))
        if name in (*_CHECKOUT_VARIABLES, "PYTHONPATH")
        else value
        for name, value in variables.items()
    }
