"""`invalid-manifest` reports a Job exactly when the API server refuses it."""

import pytest

from tests.manifests import SERVICE, findings, indexed_job

LIMIT = "limits: {nvidia.com/gpu: 8}"
VALUES = """
    3e-4 y Y on oN No true 0o17 017 0x1F 0b11 1_000 _1 1. .5 -1 +1 1.2.3 1e 1h 04:00:00 2026-01-01
    .inf '1'
""".split()  # noqa: SIM905
FAILURE_POLICY = "podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: A}]}]}"
CHANGES = [
    *(("image:", f"env: [{{name: A, value: {value} }}], image:") for value in VALUES),
    ("image:", "args: [--steps, 10], image:"),
    (LIMIT, "requests: {nvidia.com/gpu: 8}"),
    (LIMIT, LIMIT + ", requests: {nvidia.com/gpu: 4}"),
    (LIMIT, LIMIT + ", requests: {nvidia.com/gpu: '8'}"),
    ("restartPolicy: Never, ", ""),
    ("Never", "OnFailure"),
    ("  template: {", f"  {FAILURE_POLICY}\n  template: {{"),
    (
        "template: {spec: {restartPolicy: Never",
        f"{FAILURE_POLICY}\n  template: {{spec: {{restartPolicy: OnFailure",
    ),
]


@pytest.mark.parametrize(("old", "new"), CHANGES)
def test_the_api_server_agrees(cluster, old, new):
    text = indexed_job().replace(SERVICE, "").replace(old, new)
    answer = cluster.run("kubectl", "create", "--dry-run=server", "--filename=-", input=text)
    is_reported = any(problem.rule == "invalid-manifest" for problem in findings(text))
    assert is_reported == bool(answer.returncode), answer.stderr
