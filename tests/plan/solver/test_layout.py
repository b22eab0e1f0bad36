import pytest

from tests.specs import messages, solved

ODD_WIDTH = {"family": "llama", "layers": 2, "hidden": 768, "heads": 12, "ffn": 2048}


@pytest.mark.parametrize(
    ("trainer", "model", "sharding", "expected"),
    [
        ("megatron", "gpt2", "ddp", "does not divide seq_len 1,024"),
        ("torchtitan", "gpt2", "zero3", "2 x tp 3 = 6, not 1,024"),
        ("generic", ODD_WIDTH, "ddp", "feed-forward width of 2,048"),
        ("deepspeed", "gpt2", "zero3", "refuse tp with zero3"),
    ],
)
def test_a_tp_that_would_fail_at_start_up_is_never_chosen(trainer, model, sharding, expected):
    def with_tp(tp):
        return solved(
            {"global_batch": 2, "seq_len": 1024},
            node_types={"DGXA100": {"gpus": 6, "nodes": 1}},
            trainer=trainer,
            model=model,
            training={"tp": tp, "sharding": sharding},
        )

    [warning] = messages(with_tp(3), "error" if trainer == "torchtitan" else "warning")
    assert expected in warning
    assert with_tp("auto").jobs == ()  # only tp 3 and 6 give this batch


def test_auto_must_not_silently_decide_the_global_batch():
    weak = {"global_batch": None, "per_gpu_batch": 4, "seq_len": 128}
    [warning] = messages(solved(weak, model="gpt2", training={"tp": "auto"}), "warning")
    assert "auto decides the global batch" in warning
    assert solved(weak, model="gpt2", training={"tp": 2, "sharding": "auto"}).problems == ()


@pytest.mark.parametrize(("second_batch", "rules"), [(512, []), (4, ["reshard"])])
def test_a_layout_that_changes_under_a_checkpoint(second_batch, rules):
    phases = [
        {"name": name, "global_batch": batch, "lr": 1, "seq_len": 128}
        for name, batch in (("1", 256), ("2", second_batch))
    ]
    solution = solved(model="gpt2", training={"tp": "auto"}, phases=phases)
    assert [problem.rule for problem in solution.problems] == rules


@pytest.mark.parametrize(("trainer", "optimizer"), [("deepspeed", "lamb"), ("megatron", "sgd")])
def test_an_optimizer_that_the_trainer_would_refuse_to_shard(trainer, optimizer):
    def with_sharding(sharding, trainer=trainer):
        training = {"optimizer": optimizer, "sharding": sharding}
        return solved({"seq_len": 128}, model="gpt2-xl", trainer=trainer, training=training)

    assert "refuses zero1 with any optimizer but" in messages(with_sharding("zero1"), "warning")[0]
    assert with_sharding("auto")[0].training.sharding == "ddp"
    fork = {"base": trainer, "sharded_optimizers": []}
    assert with_sharding("auto", fork)[0].training.sharding != "ddp"
