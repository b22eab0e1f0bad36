from tests.manifests import TRAIN, finding, findings, pytorch_job


def with_workers(old, new):
    return pytorch_job(worker_command=f"torchrun {TRAIN}".replace(old, new))


def test_the_workers_have_another_learning_rate():
    problem = finding(with_workers("1e-4", "2e-4"), rule="pod-mismatch")
    assert problem.message == "--lr is 2e-4 in Worker, but 1e-4 in Master"


def test_another_spelling_or_an_unknown_value_is_no_mismatch():
    assert findings(with_workers("1e-4", "0.0001")) == []
    assert findings(with_workers("1e-4", "$LR")) == []
