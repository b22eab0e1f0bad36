"""The flags for a model's shape, its layout and its checkpoints, as real bash passes them."""

import pytest

from matrix.trainers.options import read_options
from tests.run.targets.scripts import started
from tests.specs import messages, solved

PHASE = {"name": "1", "global_batch": 512, "lr": "1e-4", "seq_len": 4096, "steps": 40}


def solution_of(trainer="megatron", command="t.py", nodes=16, phases=({},), **keys):
    solution = solved(
        trainer=trainer,
        node_types={"DGXB200": {"nodes": [nodes]}},
        phases=[{**PHASE, "micro_batch": 1, **phase} for phase in phases],
        launch={"command": command},
        **keys,
    )
    assert messages(solution) == []
    return solution


def arguments(solution, saved_step=0):
    return [job.words for job in started(solution, saved_step, CHECKPOINT_DIR="/run 1")]


def options(solution, saved_step=0):
    return [
        {option.flag: option.value for option in read_options(words, {}).values()}
        for words in arguments(solution, saved_step)
    ]


def passed(*args, **keys):
    (only,) = options(solution_of(*args, **keys))
    return only


def test_megatron_is_told_a_llamas_shape():
    flags = passed(model="llama3-70b", training={"tp": 8, "pp": 4})
    assert flags.items() >= {
        ("--num-layers", "80"),
        ("--hidden-size", "8192"),
        ("--ffn-hidden-size", "28672"),
        ("--num-attention-heads", "64"),
        ("--num-query-groups", "8"),
        ("--max-position-embeddings", "8192"),
        ("--normalization", "RMSNorm"),
        ("--rotary-base", "500000"),
        ("--hidden-dropout", "0"),
        ("--swiglu", ""),
        ("--disable-bias-linear", ""),
        ("--untie-embeddings-and-output-weights", ""),
    }


def test_gpt2_gets_none_of_a_llamas_switches():
    flags = passed(model="gpt2", phases=[{"seq_len": 1024}])
    assert (flags["--num-layers"], flags["--max-position-embeddings"]) == ("12", "1024")
    assert flags.keys().isdisjoint({"--swiglu", "--rotary-base", "--disable-bias-linear"})


def test_experts_and_latent_attention():
    flags = passed(model="deepseek-v3", nodes=64, training={"pp": 8, "ep": 64, "tp": 2, "etp": 1})
    assert flags.items() >= {
        ("--num-experts", "256"),
        ("--moe-router-topk", "8"),
        ("--moe-shared-expert-intermediate-size", "2048"),
        ("--moe-layer-freq", "([0]*3+[1]*58)"),
        ("--q-lora-rank", "1536"),
        ("--expert-model-parallel-size", "64"),
        ("--expert-tensor-parallel-size", "1"),
        ("--sequence-parallel", ""),
        ("--pipeline-model-parallel-layout", "Et*7|(t*8|)*6t*6L"),
    }
    assert "--group-query-attention" not in flags


def test_virtual_stages_are_told_in_one_way_only():
    count, layout = "--num-virtual-stages-per-pipeline-rank", "--pipeline-model-parallel-layout"
    even = passed(model="llama3-8b", training={"pp": 4, "vpp": 2})
    uneven = passed(model="llama3-405b", training={"tp": 8, "pp": 16, "vpp": 2})
    assert (even[count], even.get(layout)) == ("2", None)
    assert (uneven.get(count), uneven[layout]) == (None, "Et*3|(t*4|)*30t*3L")


@pytest.mark.parametrize(
    ("training", "expected", "absent"),
    [
        ({"precision": "fp8"}, {"--fp8-format": "hybrid", "--bf16": ""}, "--fp8-recipe"),
        ({"precision": "mxfp8"}, {"--fp8-recipe": "mxfp8", "--fp8-format": "e4m3"}, "--fp16"),
        ({"optimizer": "muon"}, {"--optimizer": "muon"}, "--sgd-momentum"),
        ({}, {"--overlap-grad-reduce": ""}, "--overlap-param-gather"),
        ({"sharding": "zero1"}, {"--overlap-param-gather": ""}, "--save"),
        ({"sharding": "zero1", "overlap": False}, {}, "--overlap-grad-reduce"),
        (
            {"recompute": "full", "recompute_layers": 3},
            {"--recompute-method": "block", "--recompute-num-layers": "3"},
            "--num-layers",
        ),
    ],
)
def test_megatrons_switches(training, expected, absent):
    flags = passed(training=training)
    assert flags.items() >= expected.items()
    assert absent not in flags


def test_what_the_user_typed_is_not_repeated():
    typed = '--num-layers=32 --swiglu --rotary-base 1e6 --bf16 --micro-batch-size "$MBS"'
    (words,) = arguments(solution_of(command=f"t.py {typed}", model="llama3-8b"))
    names = [word.partition("=")[0] for word in words if word.startswith("--")]
    assert len(names) == len(set(names))
    assert "500000" not in words


def test_torchtitans_local_batch_holds_all_micro_batches_of_a_pipeline():
    flags = passed("torchtitan", model="llama3-8b", training={"pp": 4, "vpp": 3})
    assert flags.items() >= {
        ("--training.local_batch_size", "16"),
        ("--parallelism.pipeline_parallel_microbatch_size", "1"),
        ("--parallelism.pipeline_parallel_schedule", "Interleaved1F1B"),
        ("--parallelism.pipeline_parallel_layers_per_stage", "3"),
    }


def test_nemo_gets_overrides_for_all_that_its_recipe_may_hold():
    flags = passed("nemo", training={"tp": 2, "precision": "fp8"})
    assert flags.items() >= {
        ("train.global_batch_size", "512"),
        ("optimizer.lr", "1e-4"),
        ("model.tensor_model_parallel_size", "2"),
        ("model.context_parallel_size", "1"),
        ("model.virtual_pipeline_model_parallel_size", "null"),
        ("mixed_precision", "bf16_with_fp8_current_scaling_mixed"),
    }


RAMP = [
    {"name": "small", "global_batch": 256, "steps": 100},
    {"name": "large", "global_batch": 1024, "steps": 50, "continues": True},
    {"name": "long", "global_batch": 128, "steps": 10, "continues": True},
]


def test_megatron_counts_on_and_starts_each_phase_at_its_own_learning_rate():
    keys = ("--lr-warmup-samples", "--lr-decay-samples")
    small, large, long = options(solution_of(phases=RAMP), saved_step=150)
    assert [small.get(key) for key in keys] == [None, None]
    # 100 steps of 256 samples, 50 of 1,024 and 10 of 128.
    assert [large.get(key) for key in keys] == ["25600", "76800"]
    assert [long.get(key) for key in keys] == ["76800", "78080"]
    assert "--override-opt-param-scheduler" in large.keys() - small.keys()
    assert (small["--save"], large["--load"]) == ("/run 1", "/run 1")


def test_a_schedule_of_the_users_own_is_left_alone():
    command = "t.py --lr-warmup-iters 5 --lr-decay-iters 900"
    *_, last = options(solution_of(command=command, phases=RAMP))
    assert (last["--lr-warmup-iters"], last["--lr-decay-iters"]) == ("5", "900")


@pytest.mark.parametrize(
    ("trainer", "saving", "resuming"),
    [
        ("megatron", {"--load": "/run 1", "--exit-signal-handler": ""}, {}),
        ("torchtitan", {"--job.dump_folder": "/run 1", "--checkpoint.enable": ""}, {}),
        ("nemo", {"checkpoint.load": "/run 1", "train.exit_signal_handler": "true"}, {}),
        ("hf", {"--output_dir": "/run 1"}, {"--resume_from_checkpoint": "/run 1/checkpoint-30"}),
        ("nvidia-bert", {"--output_dir": "/run 1"}, {"--resume_from_checkpoint": ""}),
    ],
)
def test_a_job_that_restarts_saves_and_resumes(trainer, saving, resuming):
    solution = solution_of(trainer, slurm={"restarts": 2})
    (first,), (later,) = options(solution), options(solution, saved_step=30)
    assert first.items() >= saving.items()
    assert later == first | resuming
    assert first.keys().isdisjoint(resuming)
    assert passed(trainer).keys().isdisjoint(saving)


def test_nvidias_bert_is_told_each_phases_own_steps():
    phases = [{}, {"name": "2", "steps": 7}]
    _, second = options(solution_of("nvidia-bert", phases=phases, slurm={"restarts": 2}))
    assert (second["--max_steps"], second["--phase1_end_step"]) == ("7", "40")
