"""The CPU example moves from two nodes to one and back, and ends as if it had not."""

import shutil

import yaml

from tests.conftest import ROOT
from tests.run.runner.conftest import project  # noqa: F401
from tests.run.runner.local import wait_until


def test_the_weights_are_an_uninterrupted_run_s(project, require):  # noqa: F811
    require("torchrun")
    import torch

    shutil.copy(ROOT / "examples/cpu/train.py", project.directory)
    spec = yaml.safe_load((ROOT / "examples/cpu/spec.yaml").read_text())
    spec["name"], spec["local"]["checkpoint_root"] = "t", str(project.root)
    spec["node_types"]["cpu"] |= {"gpus": 1, "nodes": [2]}
    spec["phases"][0] |= {"steps": 30, "lr": 0.02}
    spec["launch"]["command"] += ' --save-every 2 --pause "$(cat pause)"'
    project.write("spec.yaml", yaml.safe_dump(spec))

    def train_a_little(*flags):
        saves = project.log().count("saved step")
        project.start(*flags)
        wait_until(lambda: project.log().count("saved step") > saves, "a checkpoint")
        project.cancel()

    project.write("pause", 0.5)
    train_a_little()
    moved = project.submission.directory
    train_a_little("--resume", moved, "--nodes", "1")
    project.write("pause", 0)
    assert project.resume().status == 0
    attempts = [(a.phase, a.nodes, a.start_step > 0) for a in project.record("cpu_2").attempts]
    assert attempts == [("1", 2, False), ("1", 1, True), ("1", 2, True), ("2", 2, True)]

    assert project.run("--nodes", "1").status == 0
    weights = [torch.load(path)["model"] for path in project.root.glob("t/*/*/36.pt")]
    torch.testing.assert_close(*weights, rtol=0, atol=1e-5)
