"""The manifests that `render --format kubernetes` writes, and the specs that it refuses."""

import re
import shutil

import pytest
import yaml

from matrix.run.runner.backends.kubernetes.manifests import job_env, object_name
from matrix.run.targets.yaml_text import yaml_block

PHASE = {"name": "1", "global_batch": 64, "lr": "1e-3", "steps": 10, "max_micro_batch": 8}
SECTION = {"image": "trainer:1", "volumes": {"shared": "/mnt"}, "checkpoint_root": "/mnt/runs"}
SPEC = {
    "name": "t",
    "node_types": {"box": {"gpu": "t4", "gpus": 4, "nodes": [2]}},
    "phases": [PHASE],
    "launch": {"command": "train.py"},
}
TEXTS = ["3e-4", "on", "$(A) $$", "", " a\n", "a\n\n", "a \nb\n", "a\n b\n", "#: \u2028'\"\n"]


@pytest.fixture
def render(jobmatrix, write):
    def run(kubernetes=(), **keys):
        write("spec.yaml", yaml.safe_dump(SPEC | keys | {"kubernetes": SECTION | dict(kubernetes)}))
        return jobmatrix("render", "spec.yaml", "--format=kubernetes", "-o", "jobs")

    return run


@pytest.fixture
def jobs(render, tmp_path):
    """Each job's Job or JobSet."""

    def run(kubernetes=(), **keys):
        result = render(kubernetes, **keys)
        assert result.status == 0, result.err
        paths = sorted(tmp_path.glob("jobs/*.yaml"))
        return [list(yaml.safe_load_all(path.read_text()))[-1] for path in paths]

    return run


def pod(job):
    return job["spec"]["template"]["spec"]


def test_names_are_valid_stable_and_distinct():
    names = ["a_b", "a-b", "A_b", "7b", "é", "x" * 200 + "1", "x" * 200 + "2", "x" * 33 + "_y"]
    made = [object_name(name) for name in names]
    assert len(set(made)) == len(names)
    for name in made:
        longest_pod = f"{name}-123abc-n-0-9999-xxxxx"
        assert re.fullmatch("[a-z][a-z0-9-]{0,62}", longest_pod)
    assert object_name("llama--DGXH100_4x8x1x8_zero1") == "llama-dgxh100-4x8x1x8-zero1-caf0ed"


@pytest.mark.parametrize(("gpu", "resource"), [("t4", "nvidia.com/gpu"), ("mi300x", "amd.com/gpu")])
def test_a_pod_asks_for_its_vendors_gpus_and_has_shared_memory(jobs, gpu, resource):
    (job,) = jobs(node_types={"box": {"gpu": gpu, "gpus": 4, "nodes": [2]}})
    (container,) = pod(job)["containers"]
    assert (job["spec"]["parallelism"], container["resources"]) == (2, {"limits": {resource: 4}})
    assert {"name": "shm", "mountPath": "/dev/shm"} in container["volumeMounts"]
    assert {"name": "shm", "emptyDir": {"medium": "Memory"}} in pod(job)["volumes"]


def test_an_after_job_without_gpus_may_run_on_any_node(jobs):
    phase = PHASE | {"after": [{"name": "upload", "command": "upload.py", "gpus": 0}]}
    upload, training = jobs({"node_selectors": {"box": {"gpu": "t4"}}}, phases=[phase])
    assert pod(training)["nodeSelector"] == {"gpu": "t4"}
    assert "nodeSelector" not in pod(upload)
    assert "resources" not in pod(upload)["containers"][0]


def test_the_users_pod_is_merged_in(jobs):
    container = {"resources": {"limits": {"rdma/ib": 1}}, "env": [{"name": "A", "value": True}]}
    volume = {"name": "shm", "emptyDir": {"sizeLimit": "8Gi"}}
    (job,) = jobs({"pod": {"containers": [container], "volumes": [volume], "hostIPC": True}})
    (container,) = pod(job)["containers"]
    assert container["resources"]["limits"] == {"nvidia.com/gpu": 4, "rdma/ib": 1}
    assert container["env"][0] == {"name": "A", "value": "true"}
    assert pod(job)["volumes"][0]["emptyDir"] == {"medium": "Memory", "sizeLimit": "8Gi"}
    assert pod(job)["hostIPC"] is True


def test_variables_are_read_back_as_typed(jobs):
    variables = {f"V{number}": text for number, text in enumerate(TEXTS)}
    (job,) = jobs(variables=variables)
    assert job_env(job).items() >= variables.items()


@pytest.mark.parametrize("text", TEXTS)
def test_text_survives_yaml(text):
    data = {"a": text, "b": [text, {"c": [text]}], text: {}}
    assert yaml.safe_load(yaml_block(data)) == data


def with_volume(volume, **mount):
    mounts = [{"name": "own", "mountPath": "/mnt/runs", **mount}]
    return {
        "pod": {"volumes": [{"name": "own", **volume}], "containers": [{"volumeMounts": mounts}]}
    }


@pytest.mark.parametrize(
    "section",
    [
        {"checkpoint_root": "/mnt2/runs"},
        {"checkpoint_root": "/mnt/../runs"},
        {"checkpoint_root": "/dev/shm/runs"},
        {"checkpoint_root": "~/runs"},
        {"checkpoint_root": "/mnt/$TEAM"},
        {"volumes": {}},
        with_volume({"emptyDir": {"sizeLimit": "1Ti"}}),
        with_volume({"emptyDir": {}}),
        with_volume({"nfs": {"server": "files", "path": "/"}}, readOnly=True),
    ],
)
def test_a_checkpoint_root_on_no_lasting_volume_is_an_error(render, tmp_path, section):
    result = render(section)
    assert result.status
    assert "kubernetes.checkpoint_root" in result.err
    assert not (tmp_path / "jobs").exists()


def test_a_volume_written_back_to_front_is_explained(render):
    result = render({"volumes": {"/mnt": "shared"}})
    assert result.status == 2
    assert "write the claim's name first, as in {CLAIM: /mnt}" in result.err


def test_a_volume_of_the_users_own_can_hold_the_checkpoints(render):
    nfs = with_volume({"nfs": {"server": "files", "path": "/"}})
    assert render({"volumes": {}, **nfs}).err == "wrote jobs (1 job)\n"


@pytest.mark.parametrize(
    "keys",
    [
        {"variables": {"HF_TOKEN": "hunter2"}},
        {"variables": {"PROXY": "http://me:hunter2@proxy"}},
        {"launch": {"command": "train.py --api-key hunter2"}},
        {"phases": [PHASE | {"args": "--api-key hunter2"}]},
        {"phases": [PHASE | {"after": [{"name": "up", "command": "up.py --hf-token hunter2"}]}]},
        {"launch": {"command": "train.py", "setup": ["export WANDB_API_KEY=hunter2"]}},
        {"kubernetes": {"pod": {"containers": [{"env": [{"name": "HF_TOKEN", "value": "x"}]}]}}},
    ],
)
def test_a_secret_is_kept_out_of_manifests(render, tmp_path, keys):
    result = render(**keys)
    assert "would put a secret into a manifest" in result.err
    assert not (tmp_path / "jobs").exists()


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"launch": {"command": "train.py", "snapshot": True}}, "error: launch.snapshot copies"),
        (
            {"launch": {"script": "run.sub"}},
            "error: every pod runs run.sub, and a pod has no Slurm",
        ),
        (
            {"kubernetes": {"pod": {"containers": [{"name": "proxy", "image": "proxy"}]}}},
            "warning: unless the container proxy ends",
        ),
    ],
)
def test_what_a_pod_cannot_do_is_reported(render, write, keys, said):
    write("run.sub", "#!/bin/bash\nsrun python train.py\n")
    assert said in render(**keys).err


@pytest.mark.parametrize("kind", ["job", "jobset"])
def test_what_is_rendered_validates_cleanly(jobs, jobmatrix, kind):
    after = [{"name": "eval", "command": "evaluate.py", "gpus": 0}]
    later = PHASE | {"name": "2", "continues": True, "lr": ["1e-3", "1e-4"], "after": after}
    launch = {"command": "train.py", "progress": 'cat "$CHECKPOINT_DIR/step"'}
    assert len(jobs({"kind": kind, "restarts": 2}, phases=[PHASE, later], launch=launch)) == 5
    for spec in ((), ("--spec", "spec.yaml")):
        result = jobmatrix("validate", "jobs", *spec)
        assert "3 training jobs: no problems" in result.out + result.err


def test_check_finds_an_edit_and_a_job_that_has_gone(jobs, jobmatrix, tmp_path):
    jobs(phases=[PHASE | {"lr": ["1e-3", "1e-4"]}])
    assert jobmatrix("render", "--check", "jobs").status == 0
    path = min(tmp_path.glob("jobs/*.yaml"))
    path.write_text(path.read_text().replace("trainer:1", "trainer:2"))
    stale = jobmatrix("render", "--check", "jobs")
    assert (stale.status, path.name in stale.out + stale.err) == (1, True)

    (tmp_path / "jobs/mine.yaml").write_text(path.read_text())
    jobs()
    assert sorted(each.name for each in tmp_path.glob("jobs/*.yaml")) == [
        "mine.yaml",
        "t--box_2x4x8.yaml",
    ]


@pytest.mark.parametrize(
    ("start", "said"),
    [
        ("torchrun", ""),
        ("torchrun --nnodes $NNODES --node_rank $NODE_RANK --nproc_per_node 4", ""),
        ("torchrun --nnodes ${SLURM_NNODES:-$NNODES}", ""),
        ("torchrun --nnodes $SLURM_NNODES", "warning: run.sh reads SLURM_NNODES, which no pod has"),
        ("torchrun --nnodes 1", "error: torchrun is told 1 node, but the job has 2"),
        ("torchrun --nproc_per_node 2", "error: torchrun starts 2 ranks a node on 4 GPUs"),
        ("python", "error: run.sh shows no launcher, so each pod starts one process"),
    ],
)
def test_a_script_is_checked_as_each_pod_runs_it(render, write, start, said):
    flags = "--micro-batch $MICRO_BATCH --accumulate $GRADIENT_STEPS --batch $GLOBAL_BATCH --lr $LR"
    write("run.sh", f"#!/bin/bash\n{start} train.py {flags} --steps $STEPS\n")
    result = render(launch={"script": "run.sh"})
    assert said in result.err if said else result.err == "wrote jobs (1 job)\n"


def test_resuming_without_kubectl_says_that_it_is_missing(render, jobmatrix, monkeypatch, tmp_path):
    render()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/bash").symlink_to(shutil.which("bash"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    result = jobmatrix("submit", "spec.yaml", "--resume", "/mnt/runs/t/earlier")
    assert result.status == 1
    assert "kubectl is not on your PATH" in result.err
