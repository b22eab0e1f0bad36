"""Kubernetes, from outside: the state of its Jobs, and ending them."""

from __future__ import annotations

import json
import os
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ...job import Job
from ...submission import Receipt, Submission
from ...system import Refused, tell
from ..base import Allocation, Backend, NoAnswer, Order, State
from . import manifests
from .allocation import KubernetesAllocation
from .gang import ATTEMPT_VARIABLE
from .helper import Site, answer, ask
from .kubectl import Cluster, Object, why_pending
from .manifests import AFTER_NOTE, IDS_NOTE, manifest_of
from .mirror import copy_path, find_site, is_mounted, open_submission, refresh, remember

ENDED_VARIABLE = "JOBMATRIX_ENDED_JOBS"  # earlier jobs of the run, which have no pod left

_MARK_WITHIN_S = 60
_RELEASE_EVERY_S = 60


class Kubernetes(Backend):
    name = "kubernetes"
    title = "Kubernetes"

    def rendered_jobs(self, folder: Path, needs: Mapping[str, str]) -> list[Job]:
        return manifests.rendered_jobs(folder, needs)

    def reach(self, folder: Path, job: Job | None) -> Path | None:
        """`folder` is a submission's or a run's, on the volume or in the copy."""
        if is_mounted(folder) and not (Submission(folder).own / "site.json").exists():
            return None
        directories = (folder, folder.parent)
        is_known = any(Submission(copy_path(each)).own.exists() for each in directories)
        is_copy = any((Submission(each).own / "site.json").exists() for each in directories)
        if not (is_known or is_copy or (not folder.exists() and shutil.which("kubectl"))):
            return None
        manifest = manifest_of(job) if job and job.options[:1] and job.options[0][0] == "{" else {}
        namespace = manifest.get("metadata", {}).get("namespace", "")
        for directory in directories:
            with suppress(Refused):  # kubectl has no context, so the folder is not a cluster's
                if site := find_site(directory, namespace):
                    return open_submission(site).directory / folder.relative_to(directory)
        if not (job and manifest):
            return None
        # Its Jobs have gone, but the spec says how to reach the volume.
        is_run = folder.parent.parent == Path(job.plan.root)
        site = Site.of(folder.parent if is_run else folder, manifest)
        copy = open_submission(site)
        if not copy.logs.is_dir():
            return None
        remember(site)
        return copy.directory / folder.relative_to(site.directory)

    def check_here(self, job: Job) -> None:
        if job.plan.snapshot:
            raise Refused(
                "launch.snapshot copies a checkout, and a pod has none; delete it, "
                "and give each version of the code its own image tag"
            )

    def describe(self, order: Order) -> str:
        job, manifest = order.job, manifest_of(order.job)
        size = f"{job.nodes} x {job.gpus_per_node} GPUs"
        after = f", after {order.after}" if order.after else ""
        return f"kubectl create {manifest['kind']} {manifest['metadata']['name']}: {size}{after}"

    def check(self, order: Order) -> str:
        check_manifests([manifest_of(order.job)])
        return f"Kubernetes accepts {order.job.name}"

    def submit(self, order: Order) -> None:
        raise NotImplementedError("jobs may share a Job, so KubernetesSubmitter creates them all")

    def states(self, submission: Submission, receipts: Sequence[Receipt]) -> dict[str, State]:
        if ATTEMPT_VARIABLE in os.environ:
            raise NoAnswer("a job's pods have no access to the API")
        try:
            survey = Survey(submission, receipts[0].cluster)
            if survey.site and submission.directory != Path(survey.site.directory):
                refresh(survey.site)
            survey.release_held()
        except Refused as refusal:  # as when a login has expired, which says nothing of the jobs
            if not shutil.which("kubectl"):
                raise
            raise NoAnswer(str(refusal)) from None
        return {receipt.job_id: survey.state(receipt.job_id) for receipt in receipts}

    def cancel(self, submission: Submission, receipts: Sequence[Receipt]) -> None:
        survey = Survey(submission, receipts[0].cluster)
        ids = [each.job_id for each in receipts if not survey.state(each.job_id).has_ended]
        if not (ids and survey.site):
            return
        # A job whose Job goes on with an earlier phase is cancelled by its mark alone.
        doomed = {
            survey.owner(job_id) for job_id in ids if not survey.waits_in_its_pods(job_id, ids)
        }
        try:
            if not is_mounted(Path(survey.site.directory)):
                ask(survey.site, "cancel", _MARK_WITHIN_S, ids=ids)
            mark_cancelled(str(submission.directory), ids)
        except Refused as refusal:
            if any(survey.owner(job_id) not in doomed for job_id in ids):
                raise
            tell(f"the log will call this a preemption, since {refusal}")
        survey.site.cluster.delete(survey.site.kind, *doomed)

    def is_alive(self, cluster: str, job_id: str) -> bool | None:
        return False if job_id in os.environ.get(ENDED_VARIABLE, "").split() else None

    def allocation(self) -> Allocation:
        return KubernetesAllocation()


def check_manifests(objects: Sequence[Object]) -> None:
    """Raise Refused unless the API server would accept them."""
    cluster = Cluster.current(objects[0]["metadata"].get("namespace", ""))
    try:
        services = [service for each in objects for service in manifests.services(each)]
        cluster.create([*objects, *services], "--dry-run=server")
    except NoAnswer as error:
        raise Refused(f"Kubernetes does not answer: {error}") from None


def mark_cancelled(directory: str, ids: Sequence[str]) -> None:
    for job_id in ids:
        Submission(Path(directory)).ask_to_cancel(job_id)


def cancel_in_helper(directory: str, ids: Sequence[str]) -> None:
    mark_cancelled(directory, ids)
    answer(True)


class Survey:
    """A submission's Jobs and pods at one moment. With the verdicts, they tell each job's state."""

    def __init__(self, submission: Submission, namespace: str) -> None:
        self.submission = submission
        self.site = site = find_site(submission.directory, namespace)
        found = site.cluster.get(f"{site.kind},pods", site.selector) if site else []
        self._pods = [each for each in found if each["kind"] == "Pod"]
        self._objects = {
            job_id: each
            for each in found
            for job_id in (_ids(each) if each["kind"] != "Pod" else ())
        }

    def owner(self, job_id: str) -> str:
        """The name of the Job or JobSet that runs this job."""
        return _ids(self._objects[job_id])[0] if job_id in self._objects else job_id

    def _before(self, job_id: str) -> list[str]:
        ids = _ids(self._objects[job_id]) if job_id in self._objects else [job_id]
        return ids[: ids.index(job_id)]

    def waits_in_its_pods(self, job_id: str, cancelled: Sequence[str] = ()) -> bool:
        """Whether its pods have an earlier job to finish first."""
        earlier = (each for each in self._before(job_id) if each not in cancelled)
        return any(not self.state(each).has_ended for each in earlier)

    def state(self, job_id: str) -> State:
        verdict = self.submission.verdict(job_id)
        if verdict and verdict[0] == "COMPLETED":
            return State("COMPLETED")
        if any(self.state(each).word != "COMPLETED" for each in self._before(job_id)[-1:]):
            if self.submission.was_asked_to_cancel(job_id):
                return State("CANCELLED")
            if self.waits_in_its_pods(job_id):
                return State("PENDING", "Dependency")
            return State("CANCELLED", "DependencyNeverSatisfied")

        found = self._objects.get(job_id)
        failure = _failure(found) if found else ""
        is_cancelled = self.submission.was_asked_to_cancel(job_id)
        pods = [pod for pod in self._pods if job_id in _ids(pod) and _is_alive(pod)]
        if verdict or failure or is_cancelled or not found:
            if pods:
                return State("COMPLETING")
            if verdict or is_cancelled:
                return State(verdict[0] if verdict else "CANCELLED")
            return State("FAILED", failure) if found else State("CANCELLED", "its Job has gone")
        if AFTER_NOTE in found["metadata"]["annotations"]:
            return State("PENDING", "Dependency")
        if found["spec"].get("suspend"):
            return State("PENDING", "suspended, as by its queue")
        running = sum(pod["status"].get("phase") == "Running" for pod in pods)
        if running < manifests.indexed_job(found)["parallelism"]:
            return State("PENDING", why_pending(pods) or "waiting for its pods")
        return State("RUNNING")

    def release_held(self) -> bool:
        """Start or delete each held Job whose wait is over. Returns whether any is still held."""
        is_any_held = False
        for job_id, found in list(self._objects.items()):
            after = found["metadata"]["annotations"].get(AFTER_NOTE)
            if not (self.site and after and job_id == found["metadata"]["name"]):
                continue
            before = self.state(after)
            if before.word == "COMPLETED":
                patch = json.dumps(manifests.release_patch(found))
                self.site.cluster.run("patch", found["kind"], job_id, "--type=merge", "-p", patch)
            elif before.has_ended:
                self.site.cluster.delete(found["kind"], job_id)
                self._objects = {k: each for k, each in self._objects.items() if each is not found}
            is_any_held = True
        return is_any_held


def _ids(found: Object) -> list[str]:
    return str(found["metadata"].get("annotations", {}).get(IDS_NOTE, "")).split()


def _is_alive(pod: Object) -> bool:
    return pod["status"].get("phase") not in ("Succeeded", "Failed")


def _failure(found: Object) -> str:
    for condition in found.get("status", {}).get("conditions", ()):
        if condition["type"] in ("Failed", "FailureTarget") and condition["status"] == "True":
            return str(condition.get("message") or condition.get("reason") or "its Job failed")
    return ""


def release_until_done(directory: Path) -> None:
    """Keep releasing a submission's held Jobs. No pod can, since pods have no access to the API."""
    started = answered = time.monotonic()
    while time.monotonic() - answered < 24 * 3600:
        with suppress(NoAnswer, Refused):
            survey = Survey(Submission(directory), "")
            if survey.site and directory != Path(survey.site.directory):
                refresh(survey.site)
            if not survey.release_held():
                return
            answered = time.monotonic()
        time.sleep(min(_RELEASE_EVERY_S, 1 + (time.monotonic() - started) / 20))
