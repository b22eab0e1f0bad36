"""tests/integration/kubernetes holds the refusals of a Job to a real API server."""

import pytest

from tests.manifests import finding, findings, indexed_job, pytorch_job, train_job
from tests.matrices import marked

RULE = "invalid-manifest"
LIMIT = "limits: {nvidia.com/gpu: 8}"


@pytest.mark.parametrize("value", ["3e-4", "y", "on", "0o17", "1_000"])
def test_a_value_that_is_not_text(value):
    text = indexed_job(more=f"env: [{{name: A, value: {value}}}], ")
    assert marked(finding(text, rule=RULE)) == value
    assert findings(text, f"value: {value}", f"value: '{value}'") == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (LIMIT, "requests: {nvidia.com/gpu: 8}", "has no limit"),
        (LIMIT, LIMIT + ", requests: {nvidia.com/gpu: 4}", "a request of 4, but a limit of 8"),
        ("restartPolicy: Never, ", "", "restartPolicy Always"),
    ],
)
def test_a_job_that_the_api_server_refuses(old, new, message):
    assert message in finding(indexed_job(), old, new, rule=RULE).message


def test_a_pytorch_job_needs_a_container_of_that_name():
    problems = findings(pytorch_job(), "name: pytorch", "name: main")
    assert [(each.rule, marked(each)) for each in problems] == [(RULE, "main")] * 2


def test_a_pytorch_job_has_one_master():
    problem = finding(pytorch_job(), "replicas: 1", "replicas: 3", rule=RULE)
    assert problem.message == "a PyTorchJob has 1 Master, not 3"


def test_a_train_job_may_not_set_torchruns_variables():
    problem = finding(train_job("[{name: PET_NNODES, value: '2'}]"), rule=RULE)
    assert marked(problem) == "PET_NNODES"
    assert findings(train_job("[{name: PET_MAX_RESTARTS, value: '2'}]")) == []


def test_a_kustomize_patch_may_leave_out_what_its_base_has():
    assert findings(indexed_job(), "restartPolicy: Never, ", "", "image: trainer, ", "") == []
