"""The catalog: its limits reach the solver, and its commands read real checkpoint layouts."""

import pytest

from matrix.catalog.trainers import find_trainer
from matrix.trainers import behaviour_of
from tests.run.targets.scripts import bash
from tests.specs import messages, solved

AUTO = {"tp": "auto", "sharding": "auto", "recompute": "auto"}


def titan(training, nodes=1, model="llama3-8b", trainer="torchtitan", **phase):
    phase = {"name": "1", "seq_len": 4096, "global_batch": 32, "lr": "1e-4", **phase}
    node_types = {"DGXH100": {"nodes": [nodes]}}
    keys = {"training": training, "node_types": node_types, "phases": [phase]}
    return solved(model=model, trainer=trainer, **keys)


def test_torchtitan_needs_a_length_that_twice_tp_divides():
    (job,) = titan(AUTO, nodes=8, model="llama3-70b", seq_len=1100)
    assert job.tp == 2
    assert "1,100" in messages(titan({"tp": 4}, seq_len=1100))[0]


def test_torchtitan_has_no_mixed_precision_when_tp_takes_every_gpu():
    one_replica = {"tp": 8, "recompute": "full"}
    asked = titan(one_replica, micro_batch=1)
    (in_fp32,) = titan({**one_replica, "precision": "fp32"}, micro_batch=1)
    assert any("fp32" in warning for warning in messages(asked, "warning"))
    assert asked.jobs[0].speed.step_s == in_fp32.speed.step_s
    assert messages(titan(one_replica, trainer="torchtitan-0.4"), "warning") == []


def test_auto_never_gives_torchtitan_a_single_replica():
    assert all(job.dp > 1 for job in titan(AUTO, global_batch=2))
    assert not titan(AUTO, global_batch=1).jobs


@pytest.mark.parametrize("trainer", ["torchtitan", "torchtitan-0.4"])
def test_torchtitan_refuses_tp_above_the_kv_heads(trainer):
    assert "tp 16" in messages(titan({"tp": 16}, nodes=4, trainer=trainer))[0]


def test_nvidias_bert_has_only_lamb():
    solution = solved(trainer="nvidia-bert", training={"optimizer": "adam"})
    assert "optimizer adam" in messages(solution, "warning")[0]


@pytest.mark.parametrize(
    ("trainer", "files", "expected"),
    [
        ("megatron", {"latest_checkpointed_iteration.txt": "1200", "iter_0001300/x": ""}, "1200"),
        ("megatron", {"latest_checkpointed_iteration.txt": "release"}, ""),
        ("deepspeed", {"latest": "global_step40", "global_step50/x": ""}, "40"),
        ("nvidia-bert", {"ckpt_900.pt": "x", "ckpt_7038.pt": "x", "ckpt_best.pt": "x"}, "7038"),
        (
            "hf",
            {
                "checkpoint-90/trainer_state.json": "{}",
                "checkpoint-100/trainer_state.json": "{}",
                "checkpoint-110/optimizer.pt": "unfinished",
                "trainer_state.json": "{}",
            },
            "100",
        ),
        (
            "torchtitan",
            {
                "checkpoint/step-9/.metadata": "x",
                "checkpoint/step-10/.metadata": "x",
                "checkpoint/step-20/__0_0.distcp": "unfinished",
            },
            "10",
        ),
        ("torchtitan-0.4", {"checkpoint/step-7/model.safetensors.index.json": "{}"}, "7"),
    ],
)
def test_progress_is_the_last_complete_checkpoint(trainer, files, expected, tmp_path, write):
    directory = tmp_path / "step-5 [a]"
    directory.mkdir()

    def progress():
        command = f"{behaviour_of(find_trainer(trainer)).progress} || true"
        return bash(command, {"CHECKPOINT_DIR": str(directory)}).strip()

    assert progress() == ""
    for name, text in files.items():
        write(f"{directory.name}/{name}", text)
    assert progress() == expected
