import json

import pytest

from matrix.check.launch.solution import check_launch
from tests.run.targets.scripts import started
from tests.specs import HOSTILE, solved

PHASE = {"global_batch": 64, "micro_batch": 2}


def configs(phases, own):
    solution = solved(
        trainer="deepspeed",
        node_types={"DGXA100": {"nodes": [1]}},
        phases=phases,
        launch={"command": "train.py", "deepspeed_config": own},
    )
    return [json.loads(job.file) for job in started(solution)]


def test_each_job_writes_its_own_config_from_one_script():
    training = {"tp": 2, "sharding": "zero1", "precision": "mixed-bf16", "optimizer": "lamb"}
    first, second = configs(
        [
            {"name": "1", "lr": "1e-3", **PHASE},
            {"name": "2", "lr": ".002", "training": training, **PHASE},
        ],
        {},
    )
    assert first == {
        "train_batch_size": 64,
        "train_micro_batch_size_per_gpu": 2,
        "gradient_accumulation_steps": 4,
        "optimizer": {"type": "Adam", "params": {"lr": 0.001}},
        "zero_optimization": {"stage": 0},
        "fp16": {"enabled": True},
        "steps_per_print": 10,
    }
    del first["fp16"]
    assert second == {
        **first,
        "train_batch_size": None,  # DeepSpeed would assert that it is 2 x 8 steps x 8 GPUs
        "gradient_accumulation_steps": 8,
        "optimizer": {"type": "Lamb", "params": {"lr": 0.002}},
        "tensor_parallel": {"autotp_size": 2},
        "zero_optimization": {"stage": 1},
        "bf16": {"enabled": True},
    }


def test_the_users_keys_are_kept_as_text_but_never_change_the_batch():
    own = {"notes": list(HOSTILE), "optimizer": {"type": "OneBitAdam"}, "train_batch_size": 1}
    (config,) = configs([{"name": "1", "lr": 1, **PHASE}], own)
    assert config["notes"] == own["notes"]
    assert config["optimizer"] == {"type": "OneBitAdam", "params": {"lr": 1}}
    assert config["train_batch_size"] == 64


@pytest.mark.parametrize(
    ("scheduler", "key"),
    [
        ("WarmupLR", "warmup_max_lr"),
        ("WarmupDecayLR", "warmup_max_lr"),
        ("OneCycle", "cycle_max_lr"),
    ],
)
@pytest.mark.parametrize("typed", [True, False])
def test_a_scheduler_peaks_at_each_jobs_own_rate(scheduler, key, typed):
    own = {"scheduler": {"type": scheduler, "params": {key: 0.5} if typed else {}}}
    written = configs([{"name": "1", "lr": ["2e-4", "6e-4"], **PHASE}], own)
    assert [config["scheduler"]["params"][key] for config in written] == [2e-4, 6e-4]
    assert [key in warning for warning in warnings(own)] == [True] * typed


@pytest.mark.parametrize(
    ("own", "solved_value"),
    [
        ({"pipeline": {"stages": 4}}, {"stages": 1}),
        ({"tensor_parallel": {"autotp_size": 2}}, {"autotp_size": 1}),
        ({"sequence_parallel_size": 2}, 1),
        ({"bf16": {"enabled": True}}, {"enabled": False}),
    ],
)
def test_a_key_that_the_spec_never_mentions_cannot_change_the_job(own, solved_value):
    (section,) = own
    (config,) = configs([{"name": "1", "lr": 1, **PHASE}], own)
    assert config[section] == solved_value
    assert [section in warning for warning in warnings(own)] == [True]
    assert warnings({section: solved_value}) == []


@pytest.mark.parametrize("block", ["amp", "elasticity"])
def test_a_block_that_deepspeed_refuses_is_left_out(block):
    own = {block: {"enabled": False}}
    (config,) = configs([{"name": "1", "lr": 1, **PHASE}], own)
    assert block not in config
    assert [block in warning for warning in warnings(own)] == [True]


def warnings(own):
    solution = solved(trainer="deepspeed", launch={"command": "t.py", "deepspeed_config": own})
    return [problem.message for problem in check_launch(solution)]
