"""Which jobs share a Kubernetes Job, and the states that are read from one."""

import json
import time
from pathlib import Path

import pytest

from matrix.run.runner.backends.base import Order
from matrix.run.runner.backends.kubernetes import chains, manifests, mirror, survey
from matrix.run.runner.backends.kubernetes.helper import Site
from matrix.run.runner.backends.kubernetes.kubectl import Cluster
from matrix.run.runner.job import Job
from matrix.run.runner.plan import LaunchPlan
from matrix.run.runner.submission import Receipt, Submission


def order(name, after="", *, nodes=2, image="trainer", restarts=1, save_s=60, kind="job"):
    plan = LaunchPlan(
        root="/mnt", constants={"nodes": str(nodes)}, restarts=str(restarts), save_s=str(save_s)
    )
    env = {"GPUS_PER_NODE": "8", "NODE_TYPE": "box", "PHASE": name}
    pod = {"spec": {"containers": [{"name": "trainer", "image": image}]}}
    settings = manifests.Settings("", kind, "", pod, {"box": "nvidia.com/gpu"}, {})
    manifest = manifests.job_manifest(settings, Job(name, plan, env), env, f"echo {name}")
    job = Job(name, plan, env, after, options=(json.dumps(manifest),))
    receipt = Receipt(name, "kubernetes", "run", name, "/mnt/run", job_id=name)
    return Order(job, receipt, Submission(Path("/mnt")), {}, after)


def chained(*orders):
    return ["".join(each.job.name for each in chain) for chain in chains.chains_of(orders)]


def test_only_jobs_that_need_the_same_pods_share_them():
    assert chained(order("a"), order("b", "a", restarts=9), order("c", "b")) == ["abc"]
    assert chained(order("a"), order("b", "a"), order("c", "a"), order("d")) == ["ab", "c", "d"]
    assert chained(order("a"), order("b", "a", nodes=1), order("c", "a")) == ["ac", "b"]
    assert chained(order("a"), order("b", "a", image="edited")) == ["a", "b"]


def test_a_chain_has_the_restarts_of_all_its_jobs_and_the_longest_time_to_save():
    chain = [order("a"), order("b", "a", restarts=9, save_s=600)]
    spec = chains.chain_manifest(chain, Path("/mnt"), {})["spec"]
    assert spec["backoffLimitPerIndex"] == 10
    assert spec["template"]["spec"]["terminationGracePeriodSeconds"] == 630


def test_a_held_job_joins_its_queue_only_when_released():
    job = chains.chain_manifest([order("b", "a")], Path("/mnt"), {}) | {"status": {}}
    job["metadata"]["labels"][manifests.QUEUE_LABEL] = "training"
    chains.hold(job, "a")
    assert (job["spec"]["suspend"], manifests.QUEUE_LABEL in job["metadata"]["labels"]) == (1, 0)
    patch = chains.release_patch(job, ["node-7"])
    assert patch["metadata"]["labels"] == {manifests.QUEUE_LABEL: "training"}
    assert "suspend" not in patch["spec"]
    assert '"NotIn", "values": ["node-7"]' in json.dumps(patch["spec"]["template"])


def pod(phase="Running", *, ended_s_ago=None, **status):
    metadata = {"name": "a-0-x", "annotations": {chains.IDS_ANNOTATION: "a b"}}
    if ended_s_ago is not None:
        moment = time.gmtime(time.time() - ended_s_ago)
        metadata["deletionTimestamp"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", moment)
    status["phase"] = phase
    return {"kind": "Pod", "metadata": metadata, "spec": {"nodeName": "n7"}, "status": status}


def ended(kind, message=""):
    return {"conditions": [{"type": kind, "status": "True", "message": message}]}


UNSCHEDULED = {"status": "False", "reason": "Unschedulable", "message": "0/2 nodes"}
WAITS, NEVER = "PENDING (Dependency)", "CANCELLED (DependencyNeverSatisfied)"


@pytest.mark.parametrize(
    ("status", "pods", "verdict", "expected"),
    [
        ({}, [pod(), pod()], "", ("RUNNING", WAITS)),
        ({}, [pod(), pod(ended_s_ago=-600)], "", ("RUNNING", WAITS)),
        ({}, [pod(), pod()], "COMPLETED", ("COMPLETED", "RUNNING")),
        ({}, [pod(), pod("Pending", conditions=[UNSCHEDULED])], "", ("0/2 nodes)", WAITS)),
        ({}, [pod()], "", ("PENDING (exceeded quota)", WAITS)),
        ({}, [pod(), pod(ended_s_ago=600)], "", ("kubectl delete pod a-0-x --force`)", WAITS)),
        ({}, [pod()], "FAILED", ("COMPLETING", WAITS)),
        (ended("Failed", "too many"), [pod("Failed")], "", ("FAILED (too many)", NEVER)),
        (ended("Complete"), [], "", ("COMPLETED", "COMPLETED")),
        (None, [], "", ("UNKNOWN", "UNKNOWN")),
        (None, [], "FAILED", ("FAILED", "UNKNOWN")),
    ],
)
def test_states(tmp_path, monkeypatch, status, pods, verdict, expected):
    job = chains.chain_manifest([order("a"), order("b", "a")], tmp_path, {})
    found = pods if status is None else [job | {"status": status}, *pods]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(Cluster, "get", lambda *_: found)
    monkeypatch.setattr(Cluster, "pod_refusals", lambda _: {"a": "exceeded quota"})
    mirror.remember(Site(str(tmp_path), "test", "default", "Job", {}))
    if verdict:
        Submission(tmp_path).note_verdict("a", verdict)
    seen = survey.Survey(Submission(tmp_path))
    assert str(seen.state("a")).endswith(expected[0])
    assert str(seen.state("b")) == expected[1]


def test_a_copied_log_is_whole_although_a_follower_has_added_to_it(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    submission = Submission(tmp_path / "volume")
    site, log = Site(str(submission.directory), "", "", "Job", {}), submission.logs / "a.log"
    submission.logs.mkdir(parents=True)
    for text in (b"caf\xc3", b"\xa9 \xff, and then the output of a trap\n"):
        with log.open("ab") as file:
            file.write(text)
        mirror.store(mirror.Sender(submission, mirror.log_sizes(site)).changes())
        with mirror.copy_path(log).open("ab") as copy:
            copy.write(b"ended\n")
    assert mirror.copy_path(log).read_bytes() == log.read_bytes() + b"ended\n"
