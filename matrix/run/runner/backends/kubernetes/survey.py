"""Tell each job's state from a submission's Jobs and pods, and start those that were held."""

from __future__ import annotations

import json
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from ...submission import Submission
from ...system import Refused
from ..base import UNKNOWN, NoAnswer, State
from .chains import AFTER_ANNOTATION, ids_of, release_patch
from .kubectl import Object, why_pending, why_stuck
from .manifests import indexed_job
from .mirror import find_site, refresh

_RELEASE_EVERY_S = 60
_GIVE_UP_AFTER_S = 24 * 3600  # without an answer from the cluster


class Survey:
    """A submission's Jobs and pods at one moment, from which each job's state follows.

    A job's verdict is the file in which it records how it ended. It outlasts the Job.
    """

    def __init__(self, submission: Submission, namespace: str = "") -> None:
        self.submission = submission
        self.site = site = find_site(submission.directory, namespace)
        found = site.cluster.get(f"{site.kind},pods", site.selector) if site else []
        self._pods = [each for each in found if each["kind"] == "Pod" and _is_alive(each)]
        self._objects = {
            job_id: each for each in found if each["kind"] != "Pod" for job_id in ids_of(each)
        }
        self._states: dict[str, State] = {}

    def refresh_copy(self) -> None:
        """Update this machine's copy of the submission, if it reads one.

        The Jobs were listed before this, so the copy has the verdict of each one that had ended.
        """
        if self.site and self.submission.directory != Path(self.site.directory):
            refresh(self.site)

    def _chain(self, job_id: str) -> list[str]:
        return ids_of(self._objects[job_id]) if job_id in self._objects else [job_id]

    def owner(self, job_id: str) -> str:
        """Return the name of the Job or JobSet that runs this job."""
        return self._chain(job_id)[0]

    def unfinished_before(self, job_id: str) -> list[str]:
        """Return the earlier jobs of this job's chain that have not ended."""
        chain = self._chain(job_id)
        return [each for each in chain[: chain.index(job_id)] if not self.state(each).has_ended]

    def state(self, job_id: str) -> State:
        if job_id not in self._states:
            self._states[job_id] = self._find_state(job_id)
        return self._states[job_id]

    def _find_state(self, job_id: str) -> State:
        found, verdict = self._objects.get(job_id), self.submission.verdict(job_id)
        if (verdict and verdict[0] == "COMPLETED") or (found and _condition(found, "Complete")):
            return State("COMPLETED")

        is_cancelled, chain = self.submission.was_asked_to_cancel(job_id), self._chain(job_id)
        if any(self.state(each).word != "COMPLETED" for each in chain[: chain.index(job_id)]):
            if is_cancelled:
                return State("CANCELLED")
            if self.unfinished_before(job_id):
                return State("PENDING", "Dependency")
            return State("CANCELLED", "DependencyNeverSatisfied")

        pods = [pod for pod in self._pods if job_id in ids_of(pod)]
        failure = _condition(found, "Failed", "FailureTarget") if found else ""
        if found and not (verdict or failure):
            return self._live_state(found, pods)
        if pods:
            return State("COMPLETING", why_stuck(pods))
        if verdict or is_cancelled:
            return State(verdict[0] if verdict else "CANCELLED")
        return State("FAILED", failure) if found else UNKNOWN

    def _live_state(self, found: Object, pods: list[Object]) -> State:
        """Return the state of a job whose turn has come in its Job, and that has not ended."""
        name = found["metadata"]["name"]
        if AFTER_ANNOTATION in found["metadata"]["annotations"]:
            return State("PENDING", "Dependency")
        if found["spec"].get("suspend") and not pods:
            return State("PENDING", "suspended, perhaps by its queue")
        if stuck := why_stuck(pods):
            return State("PENDING", stuck)
        nodes = indexed_job(found)["parallelism"]
        if sum(pod["status"].get("phase") == "Running" for pod in pods) >= nodes:
            return State("RUNNING")
        why = why_pending(pods)
        if len(pods) < nodes and not why:
            why = self._refusals.get(name) or self._refusals.get(f"{name}-n-0", "")
        return State("PENDING", why or "waiting for its pods")

    @cached_property
    def _refusals(self) -> dict[str, str]:
        """Why each Job could not create a pod, such as a full quota. Only its events tell that."""
        with suppress(Refused):  # the user may not read events
            return self.site.cluster.pod_refusals() if self.site else {}
        return {}

    def release_held(self) -> bool:
        """Start or delete each held Job whose wait is over. Returns whether any is still held."""
        is_any_held = False
        for job_id, found in list(self._objects.items()):
            after = found["metadata"]["annotations"].get(AFTER_ANNOTATION)
            if not (self.site and after and job_id == found["metadata"]["name"]):
                continue
            before, cluster = self.state(after), self.site.cluster
            is_any_held |= not before.has_ended
            try:
                if before.word == "COMPLETED":
                    patch = json.dumps(release_patch(found, list(self.submission.bad_nodes())))
                    cluster.run("patch", found["kind"], job_id, "--type=merge", "-p", patch)
                elif before.has_ended:
                    cluster.delete(found["kind"], job_id)
                    never = State("CANCELLED", "DependencyNeverSatisfied")
                    self._states.update(dict.fromkeys(ids_of(found), never))
            except Refused as refusal:  # the other jobs' states are known all the same
                self._states[job_id] = State("PENDING", f"it stays suspended: {refusal}")
                is_any_held = True
        return is_any_held


def _is_alive(pod: Object) -> bool:
    return pod["status"].get("phase") not in ("Succeeded", "Failed")


def _condition(found: Object, *kinds: str) -> str:
    """Return the message of the first of these conditions that a Job is in. Empty if none."""
    for condition in found.get("status", {}).get("conditions", ()):
        if condition["type"] in kinds and condition["status"] == "True":
            return str(condition.get("message") or condition.get("reason") or condition["type"])
    return ""


def release_until_done(directory: Path) -> None:
    """Keep releasing a submission's held Jobs. No pod can, since pods have no access to the API."""
    started = answered = time.monotonic()
    while time.monotonic() - answered < _GIVE_UP_AFTER_S:
        with suppress(NoAnswer, Refused):
            survey = Survey(Submission(directory))
            survey.refresh_copy()
            if not survey.release_held():
                return
            answered = time.monotonic()
        time.sleep(min(_RELEASE_EVERY_S, 2 + (time.monotonic() - started) / 20))
