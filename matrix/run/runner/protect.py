"""Keep a phase's last checkpoint from a trainer that deletes its older ones."""

from __future__ import annotations

import os
from pathlib import Path

KEPT = "kept"


def protect(run_directory: Path, checkpoint: str) -> None:
    """Move the checkpoint to `kept/`, and leave a link in its place, which trainers do not delete.

    It may be called again, also after an attempt that ended between the two steps.
    """
    place = run_directory / checkpoint
    kept = run_directory / KEPT / place.name
    if place.is_dir() and not place.is_symlink() and not kept.exists():
        kept.parent.mkdir(exist_ok=True)
        place.rename(kept)
    if kept.is_dir() and not os.path.lexists(place):
        place.symlink_to(os.path.relpath(kept, place.parent))
