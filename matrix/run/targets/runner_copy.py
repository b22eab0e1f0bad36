"""The copy of the runner that generated files call, so that their jobs need nothing installed."""

from pathlib import Path

from matrix.run.runner.system import runner_sources
from matrix.run.targets.generated import MARK

FOLDER_NAME = ".jobmatrix"

# A repository's formatter or linter would otherwise make the copy stale.
_HEADER = f"{MARK} `jobmatrix render` writes this folder; do not edit it.\n"
_HANDS_OFF = "# fmt: off\n# flake8: noqa\n# isort: skip_file\n"
_ATTRIBUTES = "* linguist-generated=true gitlab-generated\n"


def runner_files(folder: Path) -> dict[Path, str]:
    files = {folder / name: _HEADER + _HANDS_OFF + text for name, text in runner_sources().items()}
    return {folder / ".gitattributes": _HEADER + _ATTRIBUTES, **files}
