"""The copy of the runner that generated files call, so that their jobs need nothing installed."""

from pathlib import Path

from matrix.run.runner.system import runner_sources
from matrix.run.targets.generated import MARK

FOLDER_NAME = ".jobmatrix"

_HEADER = f"{MARK} `jobmatrix render` writes this folder; do not edit it.\n"
# A repository's formatter or linter would otherwise make the copy stale.
_NO_FORMATTING = "# fmt: off\n# flake8: noqa\n# isort: skip_file\n"
_ATTRIBUTES = "* linguist-generated=true gitlab-generated\n"
_IGNORED = "__pycache__/\n"  # Python caches __main__.py before that file can turn caching off


def runner_files(folder: Path) -> dict[Path, str]:
    """Return the runner's source files by their paths in `folder`, each marked as generated."""
    files = {
        folder / name: _HEADER + _NO_FORMATTING + text for name, text in runner_sources().items()
    }
    files[folder / ".gitattributes"] = _HEADER + _ATTRIBUTES
    files[folder / ".gitignore"] = _HEADER + _IGNORED
    return files
