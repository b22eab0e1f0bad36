"""Choose the reader for a file."""

from collections.abc import Mapping
from pathlib import Path

from matrix.check.readers import config
from matrix.check.readers.description import Document
from matrix.check.readers.github import workflow
from matrix.check.readers.gitlab import pipeline
from matrix.check.readers.kubernetes import manifest
from matrix.check.readers.project import Project
from matrix.check.readers.shell import scripts
from matrix.text.source import Source

# Each returns None for a file that is not in its format. GitLab's takes any file, so it is last.
READERS = (scripts.read, manifest.read, workflow.read, config.read, pipeline.read)
_SUFFIXES = (".yml", ".yaml", ".json", ".toml", ".sh", ".bash", ".sbatch", ".slurm", ".sub")


def may_hold_jobs(path: Path) -> bool:
    """Whether a file's name suggests a format that is read."""
    return path.suffix.lower() in _SUFFIXES or bool(manifest.TEMPLATE_NAME.fullmatch(path.name))


def read_document(
    source: Source, edited: Mapping[str, Source] | None = None, folder: Path | None = None
) -> Document:
    """Read a file in its format. Raises InputError if it is unreadable, or past a limit.

    `edited` stands in for files on disk, by real path, while fixes are tried out. `folder` is the
    project's root, if the file is in no repository.
    """
    project = Project(source, edited or {}, folder)
    return next(document for read in READERS if (document := read(source, project)))
