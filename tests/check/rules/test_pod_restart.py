from tests.manifests import JOIN, finding, findings, indexed_job

RULE = "pod-restart"
ON_FAILURE = ("restartPolicy: Never", "restartPolicy: OnFailure")


def limit(text):
    return "parallelism: 4", f"parallelism: 4\n  {text}"


def test_a_limit_that_counts_pods():
    problem = finding(indexed_job(), *limit("backoffLimit: 3"), rule=RULE, severity="warning")
    assert "backoffLimitPerIndex: 3" in problem.hint
    for text in ("backoffLimit: 0", "backoffLimit: 8", "backoffLimitPerIndex: 3"):
        assert findings(indexed_job(), *limit(text)) == []


def test_a_pod_that_restarts_alone_needs_an_elastic_rendezvous():
    problem = finding(indexed_job(), *ON_FAILURE, rule=RULE, severity="warning")
    assert "restarts alone" in problem.message
    assert findings(indexed_job(), *ON_FAILURE, JOIN, f"{JOIN} --rdzv_backend c10d") == []
