"""A copy of a submission's logs and records, for a machine that does not mount the volume.

It has the submission's layout, without the checkpoints, and the paths in it point into the copy.
So whatever reads a submission can read the copy instead.
"""

from __future__ import annotations

import atexit
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...job import Job
from ...record import RECORD_NAME, metadata_folder
from ...submission import Submission
from ...system import Refused, read_json, write_json
from ..base import NoAnswer
from .chains import ids_of
from .helper import Helper, Site, answer
from .kubectl import Cluster, Object
from .manifests import SUBMISSION_LABEL, manifest_of, submission_label

_PATH_KEYS = ("directory", "log", "submission")
_LOOK_EVERY_S = 0.5
_HELPER_LIVES_S = 600
# The kubelet rotates a pod's log at 10 MiB, so another helper takes over well before that.
_MOST_SENT_BYTES = 4 << 20
_MOST_READ_BYTES = 2 << 20  # for one answer

_helpers: dict[str, Helper] = {}  # by the submission's directory


def copy_path(path: Path | str) -> Path:
    """Return where this machine keeps its copy of a file on the volume."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "jobmatrix/kubernetes" / os.path.normpath(path).lstrip("/")


def is_mounted(directory: Path) -> bool:
    return os.access(Submission(directory).metadata / "jobs", os.W_OK)


def remember(site: Site) -> None:
    """Store a submission's site on this machine, to reach it once its Jobs are gone."""
    write_json(Submission(copy_path(site.directory)).metadata / "site.json", site._asdict())


def is_known(directory: Path | str) -> bool:
    """Whether this machine has been told of the submission, or the directory is its copy."""
    return bool(_remembered(Path(directory)))


def _remembered(directory: Path) -> Site | None:
    for folder in (directory, copy_path(directory)):
        if data := read_json(Submission(folder).metadata / "site.json"):
            return Site(**data)
    return None


def find_site(directory: Path, namespace: str = "") -> Site | None:
    """Find the site of a submission or of its copy: as remembered here, or else from its Jobs."""
    if site := _remembered(directory):
        return site
    cluster = Cluster.current(namespace)
    selector = f"{SUBMISSION_LABEL}={submission_label(directory)}"
    for where in ((), ("--all-namespaces",)):
        for kind in ("jobs", "jobsets"):
            with suppress(Refused):  # the cluster has no JobSets, or the user only one namespace
                for found in filter(ids_of, cluster.get(kind, selector, *where)):
                    remember(site := Site.of(directory, found))
                    return site
    return None


def reach(folder: Path, job: Job | None) -> Path | None:
    """Return an up-to-date copy of a submission's or run's folder. None if no volume has it.

    `job` is one that is about to be submitted there. Its manifest tells how to reach the volume
    when the submission's own Jobs are gone.
    """
    directories = (folder, folder.parent)
    # A Kubernetes job needs kubectl in any case, so let its absence be reported.
    is_elsewhere = not folder.exists() and (job or shutil.which("kubectl"))
    if not (is_elsewhere or any(map(is_known, directories))):
        return None
    manifest = manifest_of(job) if job else None
    namespace = manifest["metadata"].get("namespace", "") if manifest else ""
    for directory in sorted(directories, key=is_known, reverse=True):
        site = None
        with suppress(Refused):  # kubectl has no context, so the folder is not a cluster's
            site = find_site(directory, namespace)
        if site:
            return _open_known(site, manifest).directory / folder.relative_to(directory)
    if not (job and manifest):
        return None
    is_run = folder.parent.parent == Path(job.plan.root)
    site = Site.of(folder.parent if is_run else folder, manifest)
    copy = open_submission(site)
    if not copy.logs.is_dir():
        return None
    remember(site)
    return copy.directory / folder.relative_to(site.directory)


def _open_known(site: Site, manifest: Object | None) -> Submission:
    """Open a submission with its remembered helper pod, or else with one made from `manifest`.

    The remembered pod may no longer start, for example because its image was deleted.
    """
    try:
        return open_submission(site)
    except (NoAnswer, Refused):
        if manifest:
            site = site._replace(pod=Site.of(Path(site.directory), manifest).pod)
            opened = open_submission(site)
            remember(site)
            return opened
        # An old copy will do for reading. Asking for the jobs' states reports the trouble.
        if not (copy := Submission(copy_path(site.directory))).logs.is_dir():
            raise
        return copy


def open_submission(site: Site) -> Submission:
    """Return the submission itself if it is mounted here, or else an up-to-date copy."""
    if is_mounted(Path(site.directory)):
        return Submission(Path(site.directory))
    refresh(site)
    return Submission(copy_path(site.directory))


def refresh(site: Site) -> None:
    """Bring the copy up to what the volume holds now. The helper stays for the next call."""
    helper = _helpers.pop(site.directory, None)
    if helper:
        with suppress(Refused):  # it has been cleaned up
            for changes in helper.new_answers():
                store(changes)
            # Its next answer may be from a look that began before this call.
            if _catch_up(helper, skip=1):
                _helpers[site.directory] = helper
                return
    while True:
        if helper:
            helper.delete()
            atexit.unregister(helper.delete)
        sizes = log_sizes(site)
        helper = Helper(site, "copy", sizes=sizes)
        atexit.register(helper.delete)
        helper.wait_until_started()
        if _catch_up(helper, skip=0):
            _helpers[site.directory] = helper
            return
        if sizes == log_sizes(site):
            raise NoAnswer("the helper pod that reads the volume ended early")


def log_sizes(site: Site) -> dict[str, int]:
    """Return how many bytes of each log have been copied, by its path on the volume.

    The copy itself may be longer, since a follower can add a last line to it.
    """
    logs = Submission(Path(site.directory)).logs
    return {
        str(logs / path.name): min(path.stat().st_size, read_json(_copied_size_file(path)) or 0)
        for path in copy_path(logs).glob("*")
    }


def _copied_size_file(log: Path) -> Path:
    return Submission(log.parent.parent).metadata / "copied" / log.name


def _catch_up(helper: Helper, skip: int) -> bool:
    """Store the helper's answers until the copy is current. False if the helper ends first.

    The first `skip` answers are stored, but do not count as current.
    """
    for new in helper.answers():
        for changes in new:
            store(changes)
        if any(changes["is_complete"] for changes in new[skip:]):
            return True
        skip = max(0, skip - len(new))
    return False


def store(changes: dict[str, Any]) -> None:
    """Write one of the Sender's answers into the copy."""
    for name, (modified, text) in changes["records"].items():
        with suppress(ValueError):  # a damaged file is reported where it is used, on the volume
            write_json(copy_path(name), json.loads(text, object_hook=with_copied_paths))
            os.utime(copy_path(name), (modified, modified))
    for name in changes["folders"]:
        copy_path(name).mkdir(parents=True, exist_ok=True)
    for name, (modified, offset, text) in changes["logs"].items():
        copy_path(name).touch()
        with copy_path(name).open("rb+") as log:
            log.seek(offset)
            log.write(text.encode("latin-1"))
        os.utime(copy_path(name), (modified, modified))
        write_json(_copied_size_file(copy_path(name)), offset + len(text))


def with_copied_paths(data: dict[str, Any]) -> dict[str, Any]:
    """Return a record whose paths point into the copy, and not onto the volume."""
    paths = {key: data[key] for key in _PATH_KEYS if str(data.get(key)).startswith("/")}
    return {**data, **{key: str(copy_path(path)) for key, path in paths.items()}}


def send_changes(directory: str, sizes: dict[str, int]) -> None:
    """In the helper: keep sending what has changed. `sizes` are those of the logs' copies."""
    sender = Sender(Submission(Path(directory)), sizes)
    sent_bytes, stop_at = 0, time.monotonic() + _HELPER_LIVES_S
    while sent_bytes < _MOST_SENT_BYTES and time.monotonic() < stop_at:
        changes = sender.changes()
        sent_bytes += answer(changes)
        time.sleep(_LOOK_EVERY_S if changes["is_complete"] else 0)


class Sender:
    """In the helper: finds the records and the parts of logs that have not been sent yet."""

    def __init__(self, submission: Submission, sizes: dict[str, int]) -> None:
        self.submission, self.sizes = submission, sizes
        self._sent: dict[Path, tuple[int, int]] = {}

    def changes(self) -> dict[str, Any]:
        """Collect what has changed since the last call.

        The records are read first, so that no verdict arrives before the end of its log.
        """
        submission = self.submission
        runs = {Path(receipt.directory) for receipt in submission.receipts()}
        runs |= {path.parent for path in submission.directory.glob(f"*/{RECORD_NAME}")}
        records = {}
        for path in self._record_files(runs):
            with suppress(FileNotFoundError):
                status = path.stat()
                if self._sent.get(path) != (version := (status.st_ino, status.st_mtime_ns)):
                    records[str(path)] = (status.st_mtime, path.read_text("utf-8", "replace"))
                    self._sent[path] = version

        logs, bytes_left = {}, _MOST_READ_BYTES
        for path in filter(Path.is_file, sorted(submission.logs.glob("*"))):
            offset = self.sizes.get(str(path), 0)
            with path.open("rb") as log:
                log.seek(offset)
                data = log.read(bytes_left)
            if data:
                logs[str(path)] = (path.stat().st_mtime, offset, data.decode("latin-1"))
                self.sizes[str(path)], bytes_left = offset + len(data), bytes_left - len(data)
        folders = [str(path) for path in (submission.logs, *runs) if path.is_dir()]
        return {
            "records": records,
            "folders": folders if records or logs else [],
            "logs": logs,
            "is_complete": bytes_left > 0,
        }

    def _record_files(self, runs: set[Path]) -> Iterator[Path]:
        metadata = self.submission.metadata
        yield from (path for path in metadata.glob("*/*.json") if path.parent.name != "code")
        yield from metadata.glob("*.json")
        for run in runs:
            yield run / RECORD_NAME
            yield from metadata_folder(run).rglob("*.json")
