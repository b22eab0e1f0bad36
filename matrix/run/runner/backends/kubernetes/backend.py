"""The Kubernetes back end as seen from outside a job: check, follow and cancel jobs."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ...job import Job
from ...submission import Receipt, Submission
from ...system import Refused, tell
from ..base import Allocation, Backend, NoAnswer, Order, State
from . import manifests, mirror
from .allocation import KubernetesAllocation
from .gang import ATTEMPT_VARIABLE
from .helper import Site, ask
from .kubectl import Cluster, Object
from .manifests import manifest_of
from .survey import Survey

ENDED_VARIABLE = "JOBMATRIX_ENDED_JOBS"  # earlier jobs of the run, which have no pod left

_HELPER_WITHIN_S = 60
_SHARED_MODES = {"ReadWriteMany", "ReadOnlyMany"}


class Kubernetes(Backend):
    name = "kubernetes"
    title = "Kubernetes"

    def rendered_jobs(self, folder: Path, needs: Mapping[str, str]) -> list[Job]:
        return manifests.rendered_jobs(folder, needs)

    def pipeline_job(self, job: Job) -> Job:
        return manifests.pipeline_job(job)

    def reach(self, folder: Path, job: Job | None) -> Path | None:
        has_manifest = job and job.options[:1] and job.options[0].startswith("{")
        try:
            return mirror.reach(folder, job if has_manifest else None)
        except NoAnswer as error:
            raise Refused(
                f"{folder} is not on this machine. It may be on a Kubernetes volume, "
                f"but the cluster does not answer: {error}"
            ) from None

    def keeps_apart(self, job: Job) -> bool:
        return manifests.has_gpus(manifest_of(job))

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
            survey.refresh_copy()
            survey.release_held()
        except Refused as refusal:  # as when a login has expired, which says nothing of the jobs
            if not shutil.which("kubectl"):
                raise
            raise NoAnswer(str(refusal)) from None
        return {receipt.job_id: survey.state(receipt.job_id) for receipt in receipts}

    def ask_to_cancel(self, submission: Submission, receipts: Sequence[Receipt]) -> None:
        if site := mirror.find_site(submission.directory, receipts[0].cluster):
            try:
                _mark_cancelled(site, submission, [each.job_id for each in receipts])
            except Refused as refusal:
                raise Refused(
                    f"{refusal}; --now cancels at once, without letting the trainer save"
                ) from None

    def cancel(self, submission: Submission, receipts: Sequence[Receipt]) -> None:
        survey = Survey(submission, receipts[0].cluster)
        ids = [
            job_id
            for job_id in (each.job_id for each in receipts)
            if not survey.state(job_id).has_ended or submission.was_asked_to_cancel(job_id)
        ]
        if not (ids and survey.site):
            return
        # A Job is kept if it still runs an earlier phase that is not being cancelled. The mark on
        # the volume then stops the later phase.
        to_delete = {
            survey.owner(each) for each in ids if set(survey.unfinished_before(each)) <= set(ids)
        }
        try:
            _mark_cancelled(survey.site, submission, ids)
        except Refused as refusal:
            if any(survey.owner(job_id) not in to_delete for job_id in ids):
                raise
            tell(f"the jobs' logs will show a preemption, not a cancellation, because {refusal}")
            _mark_in_copy(submission, ids)
        survey.site.cluster.delete(survey.site.kind, *to_delete)

    def delete_run(self, submission: Submission, directory: Path) -> None:
        super().delete_run(submission, directory)
        site = mirror.find_site(submission.directory)
        if site and (directory.exists() or submission.directory != Path(site.directory)):
            try:
                ask(site, "delete", _HELPER_WITHIN_S, run=directory.name)
            except (NoAnswer, Refused) as error:
                tell(f"{site.directory}/{directory.name} was not deleted: {error}")

    def is_alive(self, cluster: str, job_id: str) -> bool | None:
        return False if job_id in os.environ.get(ENDED_VARIABLE, "").split() else None

    def allocation(self) -> Allocation:
        return KubernetesAllocation()


def check_manifests(objects: Sequence[Object]) -> None:
    """Raise Refused if the API server would refuse the objects, or if a claim does not exist.

    Warn about a claim that only one node can mount.
    """
    cluster = Cluster.current(objects[0]["metadata"].get("namespace", ""))
    try:
        services = [service for each in objects for service in manifests.services(each)]
        cluster.create([*objects, *services], "--dry-run=server")
        modes = cluster.access_modes()
    except NoAnswer as error:
        raise Refused(f"Kubernetes does not answer: {error}") from None
    if modes is None:
        return
    for claim in manifests.claims(objects[0]):
        if claim not in modes:
            where = f"the namespace {cluster.namespace}" if cluster.namespace else "this namespace"
            existing = f"its claims are {', '.join(modes)}" if modes else "it has none"
            raise Refused(f"there is no claim {claim} in {where}; {existing}")
        if not _SHARED_MODES & {*modes[claim]}:
            tell(f"warning: the claim {claim} is not ReadWriteMany, so only one node can mount it")


def _mark_cancelled(site: Site, submission: Submission, ids: Sequence[str]) -> None:
    """Mark the jobs as cancelled on the volume, so that their pods do not assume an eviction."""
    ids = [job_id for job_id in ids if not submission.was_asked_to_cancel(job_id)]
    if ids and not mirror.is_mounted(Path(site.directory)):
        ask(site, "cancel", _HELPER_WITHIN_S, ids=ids)
    _mark_in_copy(submission, ids)


def _mark_in_copy(submission: Submission, ids: Sequence[str]) -> None:
    """Mark the jobs as cancelled in the directory that this machine reads."""
    with suppress(PermissionError):  # the volume is mounted here, but the pods' user owns it
        for job_id in ids:
            submission.ask_to_cancel(job_id)
