"""What the API server and JobSet's own models make of the manifests."""

import json

import pytest
import yaml

from tests.conftest import ROOT
from tests.integration.kubernetes.project import JOBMATRIX, NEXT, PHASE

WORKLOADS = sorted((ROOT / "matrix/catalog/data/workloads").glob("*.yaml"))
SECTION = {"image": "trainer", "volumes": {"shared": "/mnt"}, "checkpoint_root": "/mnt/runs"}
# It takes any JobSet, and no controller acts on one.
JOBSETS = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: jobsets.jobset.x-k8s.io
  annotations: {api-approved.kubernetes.io: unapproved}
spec:
  group: jobset.x-k8s.io
  scope: Namespaced
  names: {kind: JobSet, plural: jobsets}
  versions:
    - name: v1alpha2
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


def rendered(jobmatrix, folder, workload, **section):
    """The text of each of the workload's manifests."""
    text = f"{workload.read_text()}\nkubernetes: {json.dumps(SECTION | section)}\n"
    (folder / workload.name).write_text(text)
    result = jobmatrix("render", workload.name, "--format=kubernetes", "-o", "jobs")
    assert result.status == 0, result.err
    texts = [path.read_text() for path in folder.glob("jobs/*.yaml")]
    assert texts
    return texts


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda path: path.stem)
def test_the_api_server_and_validate_accept_every_workload(cluster, jobmatrix, tmp_path, workload):
    texts = rendered(jobmatrix, tmp_path, workload)
    created = cluster.kubectl("create", "--dry-run=server", "-f=-", input="---\n".join(texts))
    assert len(created.splitlines()) == 2 * len(texts)
    problems = jobmatrix("validate", "jobs", "--format=json").json["problems"]
    assert [each for each in problems if each["severity"] != "note"] == []


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda path: path.stem)
def test_jobsets_survive_a_round_trip_through_their_makers_models(jobmatrix, tmp_path, workload):
    """The models drop a key that they do not know."""
    from kubeflow_trainer_api.models import JobsetV1alpha2JobSet

    for text in rendered(jobmatrix, tmp_path, workload, kind="jobset", queue="training"):
        jobset = yaml.load(text, yaml.CSafeLoader)
        assert JobsetV1alpha2JobSet.from_dict(jobset).to_dict() == jobset


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"pod": {"hostNetwrok": True}}, "hostNetwrok"),
        ({"volumes": {"shard": "/mnt"}}, "no claim shard in the namespace default; its claims are"),
    ],
)
def test_what_could_never_start_is_refused_before_anything_is_made(project, section, message):
    project.define(section)
    result = project.attempt(*JOBMATRIX, "submit", "spec.yaml")
    assert (result.returncode, message in result.stderr) == (1, True), result.stderr
    assert not (project.cluster.claim / "runs" / project.name).exists()


def test_the_job_inside_a_jobset_runs(project, cluster):
    """This test does what Kueue and JobSet's controller would."""
    cluster.kubectl("create", "--filename=-", input=JOBSETS)
    cluster.kubectl("wait", "--for=condition=established", "crd/jobsets.jobset.x-k8s.io")
    project.define({"kind": "jobset", "queue": "training"}, phases=[PHASE, NEXT])
    with (project.directory / "train.py").open("a") as script:
        script.write("import socket\nsocket.gethostbyname(os.environ['MASTER_ADDR'])\n")
    submission = project.submit()
    (jobset,) = project.objects("jobsets")
    name, labels = jobset["metadata"]["name"], jobset["metadata"]["labels"]
    assert labels["kueue.x-k8s.io/queue-name"] == "training"

    (replicated,) = jobset["spec"]["replicatedJobs"]
    spec, inner = replicated["template"]["spec"], f"{name}-{replicated['name']}-0"
    spec["template"]["spec"]["subdomain"] = name
    owner = {"name": name, "uid": jobset["metadata"]["uid"]}
    owners = {"ownerReferences": [owner | {key: jobset[key] for key in ("apiVersion", "kind")}]}
    headless = {"clusterIP": "None", "selector": {"batch.kubernetes.io/job-name": inner}}
    for version, kind, own_name, own_spec in (
        ("v1", "Service", name, headless),
        ("batch/v1", "Job", inner, spec),
    ):
        made = {"apiVersion": version, "kind": kind, "spec": own_spec}
        made["metadata"] = {"name": own_name, **owners}
        cluster.kubectl("create", "--filename=-", input=json.dumps(made))
    assert cluster.wait_for_job(inner) == "Complete", project.log
    assert [job["state"] for job in project.status(submission)] == ["completed"] * 2
    cluster.kubectl("delete", f"job/{inner}", f"service/{name}", f"jobset/{name}")
