from tests.manifests import TRAIN, finding, findings, pytorch_job, report_of, sizes

PLAIN = pytorch_job(f"python {TRAIN}")


def test_one_process_on_eight_gpus():
    problem = finding(PLAIN, rule="pod-processes", severity="warning")
    assert problem.message == "the job holds 32 GPUs, but starts 4 processes"
    assert sizes(report_of(PLAIN))[0][:2] == (4, None)


def test_one_process_for_each_gpu_is_right():
    assert findings(PLAIN, "gpu: 8", "gpu: 1") == []


def test_a_program_may_drive_every_gpu_itself():
    assert findings(PLAIN, gpus_per_node=8) == []
    assert findings(PLAIN, "--lr", "--trainer.devices 8 --lr") == []


def test_a_module_is_one_process_too():
    finding(PLAIN, "pretrain_gpt.py", "-m gpt.train", rule="pod-processes", severity="warning")
