"""Submit to Kubernetes, from a machine that need not mount the volume.

A helper pod runs the usual Submitter, which prepares the directories and writes the receipts. This
machine then creates the Jobs, since no pod has access to the API.
"""

from __future__ import annotations

import json
import shutil
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ...directories import Destination
from ...scripts import read_job
from ...submission import Receipt, Submission
from ...submit import Submitter, choose
from ...system import Refused, read_json, runner_command, tell
from ..base import NoAnswer, Order
from . import manifests, mirror
from .backend import ENDED_VARIABLE, Kubernetes, check_manifests
from .chains import chain_manifest, chains_of, hold, keep_off
from .helper import Site, answer, ask
from .kubectl import Object
from .manifests import manifest_of
from .pod import JOBS_VARIABLE, PodJob


@dataclass
class KubernetesSubmitter(Submitter):
    site: Site | None = None
    on_volume: dict[str, Receipt] = field(default_factory=dict)  # with the pods' paths, by name

    def prepare(self) -> None:
        if not (self.writes or self.destination.is_resumed):
            super().prepare()  # a new submission has nothing on the volume to look at
            return
        try:
            self._prepare_in_a_pod()
        except NoAnswer as error:
            raise Refused(f"Kubernetes does not answer: {error}") from None

    def _prepare_in_a_pod(self) -> None:
        """Check the manifests, and have a helper pod prepare the submission on the volume."""
        destination = self.destination
        chosen = choose(self.jobs, self.patterns, is_resumed=destination.is_resumed)
        check_manifests([manifest_of(job) for job in chosen])
        self.site = site = Site.of(self.submission.original, manifest_of(chosen[0]))
        if destination.origin:  # the pipeline's other jobs may have been here
            mirror.remember(site)
            self.destination = replace(destination, submission=mirror.open_submission(site))
        live = [receipt.key for receipt in self._live_receipts()]
        only_run = destination.only_run
        if only_run and only_run.parent == self.submission.directory:
            only_run = Path(site.directory, only_run.name)
        reply = ask(
            site,
            "submit",
            namespace=site.namespace,
            is_resumed=destination.is_resumed,
            only_run=str(only_run or ""),
            origin=destination.origin,
            jobs=[(job.name, job.script, job.needs) for job in self.jobs],
            submitter_options={
                "patterns": self.patterns,
                "accept": self.accept,
                "writes": self.writes,
            },
            seen=[receipt.key for receipt in self.submission.receipts()],
            live=live,
            sizes=mirror.log_sizes(site),
        )
        if "refusal" in reply:
            kinds = {kind.__name__: kind for kind in Refused.__subclasses__()}
            raise kinds.get(reply["kind"], Refused)(reply["refusal"])
        self._adopt_reply(site, reply)

    def _adopt_reply(self, site: Site, reply: dict[str, Any]) -> None:
        """Take the orders and receipts that the helper pod made, with paths that work here."""
        directory = Path(site.directory)
        is_mounted = mirror.is_mounted(directory)
        if self.writes:
            mirror.remember(site)
        if self.writes and not is_mounted:
            mirror.store(reply["changes"])
            self.destination = replace(
                self.destination, submission=Submission(mirror.copy_path(directory))
            )

        def receipt(data: dict[str, Any]) -> Receipt:
            self.on_volume[data["name"]] = Receipt(**data)
            return Receipt(**(data if is_mounted else mirror.with_copied_paths(data)))

        jobs = {job.name: job for job in self.jobs}
        self.finished = [receipt(data) for data in reply["finished"]]
        self.running = {data["name"]: receipt(data) for data in reply["running"]}
        self.orders = [
            Order(jobs[data["name"]], receipt(data), self.submission, variables, after)
            for data, variables, after in reply["orders"]
        ]

    def submit(self, announce: Callable[[Receipt], None]) -> list[Receipt]:
        """Create the Jobs. If Kubernetes refuses one, the others are deleted."""
        assert self.site
        site, chains = self.site, chains_of(self.orders)
        objects = [self._manifest(site, chain) for chain in chains]
        try:
            created = site.cluster.create(objects) if objects else []
            if services := [service for each in created for service in manifests.services(each)]:
                site.cluster.create(services)
        except BaseException as error:
            with suppress(NoAnswer, Refused):
                site.cluster.delete(site.kind, *(each["metadata"]["name"] for each in objects))
            if isinstance(error, NoAnswer):
                cure = "see what was created with `jobmatrix status`"
                raise Refused(f"Kubernetes does not answer: {error}; {cure}") from None
            raise
        for order in self.orders:
            announce(order.receipt)
        if held := [chain[0].job.name for chain in chains if chain[0].after]:
            self._start_releasing(held)
        return [order.receipt for order in self.orders]

    def _manifest(self, site: Site, chain: Sequence[Order]) -> Object:
        jobs = [
            PodJob(
                job_id=receipt.job_id,
                nodes=job.nodes,
                log=self.on_volume[job.name].log,
                restarts=job.restarts,
                save_s=job.save_s,
                limit_s=job.limit_s,
                variables=dict(variables),
            )
            for job, receipt, _, variables, _ in chain
        ]
        env = {
            "JOBMATRIX_RUNNER": chain[0].variables["JOBMATRIX_RUNNER"],
            "JOBMATRIX_CLUSTER": site.namespace,
            JOBS_VARIABLE: json.dumps([job._asdict() for job in jobs]),
        }
        manifest = chain_manifest(chain, Path(site.directory), env)
        if bad_nodes := list(self.submission.bad_nodes()):
            keep_off(manifest, bad_nodes)
        if chain[0].after:
            hold(manifest, chain[0].after)
        return manifest

    def _start_releasing(self, held: Sequence[str]) -> None:
        """Start the detached process that releases the held Jobs, and tell the user about it."""
        process = subprocess.Popen(
            runner_command("kubernetes-release", self.submission.directory),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        process.returncode = 0  # nothing waits for a detached process
        others = f" and {len(held) - 1} more" if len(held) > 1 else ""
        tell(
            f"Suspended until an earlier job has finished: {held[0]}{others}. Process "
            f"{process.pid} on this machine then starts them, and so does `jobmatrix status`."
        )


class _RecordingBackend(Kubernetes):
    """The back end inside the helper. It gives each order an id and a log, but creates nothing."""

    def __init__(self, namespace: str) -> None:
        self.namespace = namespace
        self.orders: list[Order] = []

    def submit(self, order: Order) -> None:
        receipt = order.receipt
        receipt.job_id, receipt.cluster = manifests.new_job_id(receipt.name), self.namespace
        receipt.log = str(order.submission.logs / f"{receipt.label}.{receipt.job_id}.log")
        self.orders.append(order)

    def cancel(self, submission: Submission, receipts: Sequence[Receipt]) -> None:
        """Do nothing, since no Job has been created yet."""


@dataclass
class _SubmitterInHelper(Submitter):
    """A Submitter that is told which jobs have ended, since it cannot ask the cluster."""

    ended: Sequence[str] = ()  # the keys of the receipts whose jobs have ended

    def _live_receipts(self) -> list[Receipt]:
        origin = self.destination.origin  # a pipeline keeps its own jobs in order
        receipts = [each for each in self.submission.receipts() if each.key not in self.ended]
        return [r for r in receipts if not (r.was_finished or (origin and r.origin == origin))]


def _submit_in_helper(
    directory: str,
    namespace: str,
    is_resumed: bool,
    only_run: str,
    origin: str,
    jobs: list[list[str]],
    submitter_options: dict[str, Any],
    seen: list[str],
    live: list[str],
    sizes: dict[str, int],
) -> None:
    """In the helper: prepare the submission, and answer with its orders or with a refusal.

    `seen` holds the keys of the receipts that the submitting machine knows, and `live` those of
    them whose jobs have not ended. `sizes` are those of its copies of the logs.
    """
    submission, recorder = Submission(Path(directory)), _RecordingBackend(namespace)
    destination = Destination(submission, is_resumed, Path(only_run) if only_run else None, origin)
    ended = [key for key in seen if key not in live]
    try:
        read = [read_job(name, script, needs) for name, script, needs in jobs]
        submitter = _SubmitterInHelper(
            recorder, destination, read, ended=ended, **submitter_options
        )
        submitter.prepare()
        if submitter.writes:
            submitter.submit(lambda _: None)
    except (Refused, OSError) as refusal:
        where = "" if isinstance(refusal, Refused) else "in the helper pod that reads the volume: "
        answer({"refusal": f"{where}{refusal}", "kind": type(refusal).__name__})
        return

    # The cluster was not asked about this pipeline's own jobs, so they do not count as ended.
    gone = [
        r for r in submission.receipts() if r.key in ended and not (origin and r.origin == origin)
    ]
    orders = []
    for _, receipt, _, variables, after in recorder.orders or submitter.orders:
        ids = " ".join(each.job_id for each in gone if each.directory == receipt.directory)
        orders.append((asdict(receipt), {**variables, ENDED_VARIABLE: ids}, after))
    answer(
        {
            "orders": orders,
            "finished": [asdict(receipt) for receipt in submitter.finished],
            "running": [asdict(receipt) for receipt in submitter.running.values()],
            "changes": mirror.Sender(submission, sizes).changes(),
        }
    )


def _cancel_in_helper(directory: str, ids: Sequence[str]) -> None:
    for job_id in ids:
        Submission(Path(directory)).ask_to_cancel(job_id)
    answer(True)


def _delete_in_helper(directory: str, run: str) -> None:
    shutil.rmtree(Path(directory, run), ignore_errors=True)
    answer(True)


_TASKS: dict[str, Callable[..., None]] = {
    "submit": _submit_in_helper,
    "cancel": _cancel_in_helper,
    "delete": _delete_in_helper,
    "copy": mirror.send_changes,
}


def run_helper(request: str) -> None:
    """Run the task in the file `request`. This is the program of a helper pod."""
    task, arguments = read_json(Path(request))
    _TASKS[task](**arguments)
