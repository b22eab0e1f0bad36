"""`jobmatrix tune` on real Slurm."""

import sys

import yaml

from tests.conftest import ROOT
from tests.run.runner.tuned import MODEL, PHASE, pins, started, trainer

# The first two trials end only once both have started.
SIDE_BY_SIDE = "until (($(wc -l <started) > 1)); do sleep 0.1; done"


def test_the_measured_best_is_pinned(project):
    spec = {
        "name": "t",
        "model": MODEL,
        "node_types": {"box": {"gpu": "t4", "gpus": 2, "nodes": [1]}},
        "phases": [{**PHASE, "global_batch": 16}],
        "launch": {"command": "bash t.sh", "launcher": "srun", "progress": "echo 0"},
        "slurm": {"restarts": 2, "time_limit": "5m"},
    }
    project.write("spec.yaml", yaml.safe_dump(spec))
    project.write("t.sh", trainer(SIDE_BY_SIDE))
    command = [sys.executable, "-m", "matrix", "tune", "spec.yaml", "--trials", "4"]

    status, output = project.attempt(*command, PYTHONPATH=str(ROOT))

    assert status == 0, output
    assert "ran out of memory" in output
    trials = started(project.directory)
    *first, last = [micro_batch for micro_batch, _, _ in trials]
    assert sorted(first) == [2, 4, 8]
    assert last != 8  # a trial never restarts, whatever the spec says
    assert {global_batch for _, global_batch, _ in trials} == {16}
    assert [pin["micro_batch"] for pin in pins(project.directory)] == [2]
    assert not project.cluster.queue()
