import random
import re
from fractions import Fraction

import pytest

from matrix.catalog.trainers import all_trainers
from tests.specs import messages, solved

# What each trainer's source does with its variables, written without the catalog.
# v holds them as numbers; n is the GPUs in a node, and d the data-parallel size.
MEANINGS = {
    "generic": lambda v, n, d: (v["MICRO_BATCH"] * v["GRADIENT_STEPS"] * d, v["LR"]),
    "nvidia-bert": lambda v, n, d: (
        v["BATCHSIZE"] // v["GRADIENT_STEPS"] * v["GRADIENT_STEPS"] * d,
        v["LR"],
    ),
    "nvidia-bert-2022": lambda v, n, d: (v["TRAIN_BATCH_SIZE"] * d, v["LEARNING_RATE"]),
    "nvidia-bert-tf": lambda v, n, d: (
        v["BATCHSIZE"] * v["NUM_ACCUMULATION_STEPS"] * d,
        v["LEARNING_RATE"] * d,
    ),
    "hf": lambda v, n, d: (
        v["PER_DEVICE_TRAIN_BATCH_SIZE"] * v["GRADIENT_ACCUMULATION_STEPS"] * d,
        v["LEARNING_RATE"],
    ),
    "deepspeed": lambda v, n, d: (
        v["TRAIN_MICRO_BATCH_SIZE_PER_GPU"] * v["GRADIENT_ACCUMULATION_STEPS"] * d,
        v["LR"],
    ),
    "megatron": lambda v, n, d: (v["GBS"] // (v["MBS"] * d) * v["MBS"] * d, v["LR"]),
    "nemo": lambda v, n, d: (v["GBS"] // (v["MBS"] * d) * v["MBS"] * d, v["LR"]),
    "nanogpt": lambda v, n, d: (
        v["BATCH_SIZE"] * (v["GRADIENT_ACCUMULATION_STEPS"] // d) * d,
        v["LEARNING_RATE"],
    ),
    "torchtitan": lambda v, n, d: (
        v["GLOBAL_BATCH_SIZE"] // (v["LOCAL_BATCH_SIZE"] * d) * v["LOCAL_BATCH_SIZE"] * d,
        v["LR"],
    ),
    "torchtitan-0.4": lambda v, n, d: (
        v["GLOBAL_BATCH_SIZE"] // (v["LOCAL_BATCH_SIZE"] * d) * v["LOCAL_BATCH_SIZE"] * d,
        v["LR"],
    ),
    "xlnet": lambda v, n, d: (
        v["TRAIN_BATCH_SIZE"] // v["NUM_CORE_PER_HOST"] * d,
        v["LEARNING_RATE"],
    ),
    "caffe": lambda v, n, d: (v["BATCH_SIZE"] * v["ITER_SIZE"] * d, v["BASE_LR"]),
    "nvcaffe": lambda v, n, d: (-(-v["BATCH_SIZE"] // n) * v["ITER_SIZE"] * d, v["BASE_LR"]),
}


def brute_force(trainer, batch, dp, nodes, exact, ceiling):
    """Every micro batch that works."""
    if trainer in ("xlnet", "caffe") and nodes > 1:
        return []
    return [
        micro
        for micro in range(1, (exact or ceiling) + 1)
        for steps in range(1, batch // dp + 1)
        if micro * steps * dp == batch
        and micro == (exact or micro)
        and (trainer != "xlnet" or (steps == 1 and micro % 2 == 0))
    ]


@pytest.mark.parametrize("trainer", all_trainers(), ids=lambda trainer: trainer.name)
@pytest.mark.slow
def test_variables_multiply_back_and_no_solution_agrees_with_brute_force(trainer):
    choose, outcomes = random.Random(trainer.name), set()
    for _ in range(80):
        nodes, gpus = choose.choice([1, 1, 1, 2, 3, 4]), choose.choice([1, 2, 3, 4, 8])
        tp = choose.choice([1, 2]) if "tp" in trainer.parallelism and gpus % 2 == 0 else 1
        dp = nodes * gpus // tp
        batch = choose.randint(1, 12) * choose.choice([1, 8, dp, 2 * dp])
        exact, ceiling = choose.choice(
            [(choose.randint(1, 4), None), (None, choose.randint(1, 16))]
        )
        lr = f"{choose.randint(1, 99)}e-{choose.randint(2, 6)}"
        solution = solved(
            {"global_batch": batch, "lr": lr, "micro_batch": exact, "max_micro_batch": ceiling},
            {"nodes": nodes, "gpus": gpus},
            trainer=trainer.name,
            training={"tp": tp},
        )
        possible = brute_force(trainer.name, batch, dp, nodes, exact, ceiling)
        outcomes.add(bool(possible))
        assert [job.micro_batch for job in solution] == possible[-1:]
        assert bool(messages(solution)) == (not possible)
        for job in solution:
            numbers = {
                k: Fraction(v) for k, v in job.variables.items() if re.fullmatch(r"[\d.e-]+", v)
            }
            seen_batch, seen_lr = MEANINGS[trainer.name](numbers, gpus, dp)
            assert seen_batch == batch
            tolerance = Fraction(1, 10**14) if messages(solution, "note") else 0
            assert abs(seen_lr / Fraction(lr) - 1) <= tolerance
    assert outcomes == {True, False}


def test_every_batch_and_node_count_on_offer_works():
    choose, offers = random.Random(3), 0
    for _ in range(60):
        trainer, exact = choose.choice(["generic", "xlnet"]), choose.choice([None, 2, 6])
        phase = {"global_batch": choose.randint(1, 80) * 4, "micro_batch": exact}
        node = {
            "nodes": 1 if trainer == "xlnet" else choose.randint(1, 9),
            "gpus": choose.choice([1, 4]),
        }
        for message in messages(solved(phase, node, trainer=trainer)):
            cures = message.partition("; use ")[2].replace(",", "")
            for listed in re.findall(r"global batch (\d+(?: or \d+)?)", cures):
                for batch in listed.split(" or "):
                    assert len(solved({**phase, "global_batch": batch}, node, trainer=trainer)) == 1
                    offers += 1
            for listed in re.findall(r"(\d+(?: or \d+)?) nodes?", cures):
                for nodes in listed.split(" or "):
                    assert len(solved(phase, {**node, "nodes": nodes}, trainer=trainer)) == 1
                    offers += 1
    assert offers > 50


def test_steps_that_would_round_to_zero():
    """tloen/alpaca-lora 266"""
    [error] = messages(solved({"global_batch": 128, "micro_batch": 32, "max_micro_batch": None}))
    assert "micro batch 16 with 1 gradient step" in error
    assert "4 GPUs" in error


@pytest.mark.parametrize("node", [{"nodes": 1, "gpus": 7}, {"nodes": 7, "gpus": 1}])
def test_a_batch_of_256_on_7_gpus(node):
    """OpenRLHF/OpenRLHF 346"""
    [error] = messages(solved({"global_batch": 256}, node))
    assert "252 or 259" in error
    assert "4 or 8 GPUs" in error


def test_nanogpt_s_defaults_on_16_gpus():
    """karpathy/nanoGPT 283"""
    pinned = {"global_batch": 480, "micro_batch": 12}
    [error] = messages(solved(pinned, {"nodes": 2}, trainer="nanogpt"))
    assert "micro batch 10 with 3 gradient steps per GPU (GRADIENT_ACCUMULATION_STEPS 48)" in error
    [job] = solved({"global_batch": 480, "max_micro_batch": 12}, {"nodes": 2}, trainer="nanogpt")
    assert (job.variables["BATCH_SIZE"], job.variables["GRADIENT_ACCUMULATION_STEPS"]) == (
        "10",
        "48",
    )


def test_many_gradient_steps_are_no_problem():
    """NVIDIA/DeepLearningExamples 556"""
    solution = solved({"global_batch": 65536}, trainer="nvidia-bert")
    assert (solution[0].gradient_steps, solution.problems) == (512, ())


@pytest.mark.parametrize(("trainer", "global_batch"), [("caffe", 1024), ("nvcaffe", 256)])
def test_a_batch_size_of_256_in_the_two_caffes(trainer, global_batch):
    """BVLC/caffe 4143"""
    [job] = solved(
        {"global_batch": global_batch, "max_micro_batch": 256}, {"gpus": 4}, trainer=trainer
    )
    assert (job.variables["BATCH_SIZE"], job.variables["ITER_SIZE"]) == ("256", "1")


def test_a_micro_batch_far_below_its_ceiling_is_a_warning():
    [warning] = messages(solved({"global_batch": 8 * 17}), "warning")
    assert "only micro batch 1, far below the ceiling of 16" in warning
    assert messages(solved({"global_batch": 8 * 3}), "warning") == []
