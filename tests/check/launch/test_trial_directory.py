"""A trial must not save where the real run does."""

import pytest

from matrix import solve
from matrix.check.launch.solution import check_launch
from tests.specs import load, spec_text


@pytest.mark.parametrize(
    ("trainer", "flags", "severities"),
    [
        ("megatron", "--save /ckpt/run", ["error"]),
        ("megatron", '--save "$CHECKPOINT_DIR"', []),
        ("megatron", '--save "/ckpt/$SLURM_JOB_ID"', []),
        ("generic", "--output-dir /ckpt/run", ["warning"]),
        ("generic", '--output-dir "$CHECKPOINT_DIR/out"', []),
        ("generic", "--data-dir /data", []),
    ],
)
def test_a_fixed_directory_is_reported_for_trials_only(trainer, flags, severities):
    phase = {"seq_len": 512, "steps": 90}
    spec = load(spec_text(phase, trainer=trainer, launch={"command": f"t.py {flags}"}))

    def found(solution):
        return [p.severity for p in check_launch(solution) if "short run" in p.message]

    assert found(solve(spec, candidates=1)) == severities
    assert found(solve(spec)) == []
