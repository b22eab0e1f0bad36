import pytest

from tests.manifests import (
    JOIN,
    SERVICE,
    TRAIN,
    finding,
    findings,
    indexed_job,
    job_set,
    pytorch_job,
    report_of,
    sizes,
)

RULE = "pod-rendezvous"
RANK = "--node_rank $JOB_COMPLETION_INDEX"


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (indexed_job(), RANK, "", "every pod takes torchrun's node rank 0"),
        (indexed_job(), RANK, "--node_rank 0", "all 4 pods have the node rank 0"),
        (indexed_job(), "completionMode: Indexed", "", "the Job has no indexes"),
        (indexed_job(), "--master_addr gpt-0.gpt", "", "looks for the first node on itself"),
        (indexed_job(), "gpt-0.gpt", "bert-0.gpt", "the first pod is gpt-0.gpt"),
        (indexed_job(), "gpt-0.gpt", "gpt-0.bert", "the first pod is gpt-0.gpt"),
        (indexed_job(), "subdomain: gpt, ", "", "only with `subdomain: gpt`"),
        (indexed_job(), "clusterIP: None", "ports: []", "is not headless"),
        (job_set(), "{name: gpt}", "{name: bert}", "the first pod is bert-w-0-0.bert"),
        (job_set(replicas=2, pods=2), "", "", "starts again at 0 in each of the 2 replicas"),
        (pytorch_job(), "torchrun", "torchrun --standalone", "none of the 4 pods meets"),
    ],
    ids=lambda value: value[:20],
)
def test_pods_that_cannot_meet(text, old, new, message):
    assert message in finding(text, old, new, rule=RULE).full_message


@pytest.mark.parametrize(
    "join",
    [
        "--nnodes 4 --rdzv_backend c10d --rdzv_endpoint gpt-0.gpt.default.svc:29500",
        "--nnodes 4 --rdzv_backend etcd --rdzv_endpoint etcd-0.etcd:2379",
        f"--nnodes 4 {RANK} --master_addr $ADDRESS",
        f"--nnodes 4 {RANK} --master_addr first-node",
        "--nnodes 4 $RENDEZVOUS",
    ],
)
def test_other_ways_to_meet(join):
    assert findings(indexed_job(), JOIN, join) == []


def test_the_service_may_be_in_another_file(tmp_path, monkeypatch, write):
    monkeypatch.chdir(tmp_path)
    problem = finding(indexed_job(), SERVICE, "", rule=RULE, severity="warning")
    assert problem.message == 'no file in this folder has the Service "gpt"'
    write("service.yaml", SERVICE)
    assert findings(indexed_job(), SERVICE, "") == []


def test_pods_that_each_train_alone():
    text = indexed_job(f"torchrun --nproc_per_node 8 {TRAIN}")
    assert finding(text, rule=RULE, severity="warning").message == "each of the 4 pods trains alone"
    assert sizes(report_of(text)) == [(1, 8, 192)]


def test_plain_python_that_is_told_of_no_other_pod():
    text = indexed_job(f"python {TRAIN}").replace("gpu: 8", "gpu: 1")
    assert "trains alone" in finding(text, rule=RULE, severity="warning").message
    assert findings(text, "python", "WORLD_SIZE=4 MASTER_ADDR=gpt-0.gpt python") == []


def test_an_address_without_a_node_count_is_an_error():
    problem = finding(indexed_job(), f"--nnodes 4 {RANK}", "", rule="allocation")
    assert "torchrun is not told so" in problem.message
    assert problem.hint == "pass --nnodes 4"


def test_the_first_pod_may_take_a_branch_of_its_own():
    first, others = (
        f"torchrun {join} --nproc_per_node 8 {TRAIN}" for join in ("--nnodes 4 --node_rank 0", JOIN)
    )
    text = indexed_job(f"if [ $JOB_COMPLETION_INDEX = 0 ]; then {first}; else {others}; fi")
    assert findings(text) == []


def test_a_scripts_default_is_only_a_warning():
    finding(indexed_job(), "gpt-0.gpt", "${ADDRESS:-localhost}", rule=RULE, severity="warning")
