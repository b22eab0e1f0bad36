from tests.manifests import finding, findings, indexed_job
from tests.matrices import marked

RULE = "pod-storage"
NO_SHM = ("mountPath: /dev/shm", "mountPath: /scratch")


def test_several_ranks_need_shared_memory():
    assert "64 MB" in finding(indexed_job(), *NO_SHM, rule=RULE, severity="warning").message
    assert findings(indexed_job(), *NO_SHM, "subdomain:", "hostIPC: true, subdomain:") == []


def test_checkpoints_on_an_empty_dir():
    text = indexed_job().replace("--lr", "--save /dev/shm/run --lr")
    assert marked(finding(text, rule=RULE, severity="warning")) == "/dev/shm/run"
    assert findings(text, "/dev/shm/run", "/dev/shm2/run") == []
    assert findings(text, "1e-4", "1e-4; aws s3 cp /dev/shm/run s3://runs") == []
