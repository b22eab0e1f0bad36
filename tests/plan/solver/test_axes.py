"""cp, ep, virtual and uneven stages, and what refines a layout."""

import pytest

from matrix import load_spec, solve
from matrix.core.layout import LAYOUT_KEYS
from tests.specs import messages, solved, spec_text

MOE = "qwen3-30b-a3b"


def keys(model, nodes, trainer="megatron", node="DGXH100", phase=None, **training):
    sizes = {"global_batch": 512, "seq_len": 4096, "micro_batch": 1, "max_micro_batch": None}
    return {
        "phase": sizes | (phase or {}),
        "node_types": {node: {"nodes": nodes}},
        "trainer": trainer,
        "training": training,
        **({"model": model} if model else {}),
    }


def job_of(*arguments, **training):
    [job] = solved(**keys(*arguments, **training))
    return job


def test_tp_4_and_cp_16_on_32_nodes_give_dp_4():
    job = job_of("llama3-8b", 32, phase={"seq_len": 131072}, tp=4, cp=16)
    assert (job.cp, job.dp, job.gradient_steps, job.global_batch) == (16, 4, 128, 512)
    assert (job.variables["CP_SIZE"], job.name) == ("16", "demo--DGXH100_32x8x1x128_tp4pp1cp16")


def test_ep_leaves_dp_alone():
    job = job_of(MOE, 4, ep=8, pp=2)
    assert (job.dp, job.to_json()["ep"], job.variables["EP_SIZE"]) == (16, 8, "8")


def test_a_new_axis_stays_out_of_a_job_that_does_not_set_it():
    job = job_of("llama3-8b", 2, tp="auto", pp="auto")
    assert (job.cp, job.ep, job.vpp) == (1, 1, 1)
    assert not {"CP_SIZE", "EP_SIZE", "VPP_SIZE", "ETP_SIZE"} & job.variables.keys()


@pytest.mark.parametrize(
    ("model", "trainer", "pp", "vpp", "layers"),
    [
        ("llama3-405b", "megatron", 16, 1, (7, *[8] * 14, 7)),
        ("llama3-405b", "megatron", 16, 8, (0, *[1] * 126, 0)),
        ("deepseek-v3", "megatron", 8, 1, (7, *[8] * 6, 6)),
        ("llama3-8b", "megatron", 4, 2, (4,) * 8),
        ("llama3-8b", "torchtitan", 4, 1, (8, 9, 8, 7)),
    ],
)
def test_the_embedding_and_the_loss_count_as_layers(model, trainer, pp, vpp, layers):
    assert job_of(model, 16, trainer, pp=pp, vpp=vpp).setup.stage_layers == layers


def test_auto_takes_uneven_stages_only_when_it_must_or_may():
    def pp(model, nodes, **training):
        open_keys = {"tp": 8, "pp": "auto", "sharding": "zero1", "recompute": "full"}
        phase = {"micro_batch": None, "global_batch": 96}
        return job_of(model, nodes, phase=phase, **open_keys | training).pp

    assert 80 % pp("llama3-70b", 12) == 0
    assert 126 % pp("llama3-405b", 32) > 0


@pytest.mark.parametrize(
    ("arguments", "training", "expected"),
    [
        (
            (None, 16),
            {"pp": 4, "ep": 64},
            "pp 4 x ep 64, needs a multiple of 256 GPUs, not 128; "
            "the nearest that work: pp 2; or ep 32; or 32 nodes",
        ),
        ((MOE, 2), {"tp": 4, "ep": 8}, "etp is tp unless it is set. The nearest that work: tp 2"),
        ((MOE, 3), {"ep": 3}, "ep 3 does not divide 128 experts"),
        (("llama3-8b", 1), {"ep": 2}, "llama3-8b has no experts"),
        (("llama3-8b", 1), {"etp": 2}, "llama3-8b has no experts"),
        (("gpt-oss-120b", 2), {"tp": 2, "ep": 8}, "have biases, which rule out etp 2"),
        (("llama3-8b", 3), {"cp": 3}, "multiple of 2 x cp 3 = 6, not 4,096"),
        (("llama3-8b", 2), {"tp": 4, "cp": 8}, "tp 4 x pp 1 x cp 8 does not divide 16 GPUs"),
        (("llama3-8b", 1), {"vpp": 2}, "vpp 2 interleaves a pipeline, but pp is 1"),
        (("llama3-8b", 1), {"pp": 8, "vpp": 5}, "pp 8 x vpp 5 = 40 leaves a stage empty"),
        (("llama3-8b", 1, "generic"), {"pp": 4, "vpp": 3}, "= 12 does not divide 32 layers"),
        (("llama3-8b", 1, "torchtitan"), {"pp": 2, "vpp": 4}, "vpp may be 1, 2, 3, 6 or 17"),
        (("llama3-8b", 1, "torchtitan"), {"dp_replicate": 3}, "3 does not divide dp 8"),
        (("llama3-8b", 1, "torchtitan"), {"tp": 2, "dp_replicate": 4}, "leaves nothing to shard"),
        ((MOE, 2, "torchtitan"), {"tp": 4, "ep": 4, "etp": 2}, "needs etp 1 or etp = tp 4"),
        ((MOE, 2, "torchtitan-0.4"), {"tp": 4, "ep": 2}, "needs ep of at least tp 4"),
        (("gpt2", 1, "torchtitan-0.4"), {"pp": 2}, "no pp for a tied embedding"),
        (("llama3-8b", 1), {"dp_replicate": 2}, "ddp shards nothing"),
        (("llama3-8b", 1), {"recompute_layers": 2}, "needs recompute full, not none"),
        (("llama3-8b", 1), {"precision": "mixed-fp16", "grad_precision": "bf16"}, "in bf16, which"),
        (("llama3-8b", 1), {"fp8_params": True}, "fp8_params needs precision fp8 or mxfp8"),
        (("llama3-8b", 1, "hf"), {"grad_precision": "fp32"}, "no setting for grad_precision"),
        (("llama3-8b", 1, "hf"), {"cp": 2}, "hf has no cp"),
        (("llama3-8b", 1, "hf"), {"dp_replicate": 2}, "hf has no setting for dp_replicate"),
        (("gpt2", 1, "megatron", "DGXA100"), {"precision": "fp8"}, "no fp8; use mixed-bf16"),
        (("gpt2", 1), {"precision": "mxfp8"}, "no mxfp8; use fp8"),
    ],
)
def test_a_layout_with_no_solution_says_why(arguments, training, expected):
    solution = solved(**keys(*arguments, **training))
    assert not solution.jobs
    assert any(expected in message for message in messages(solution)), messages(solution)


def test_interleaving_needs_the_gradient_steps_in_rounds_of_pp():
    def solution(batch, **phase):
        return solved(**keys("llama3-8b", 2, phase={"global_batch": batch, **phase}, pp=4, vpp=2))

    [error] = messages(solution(24))
    assert "6 each, in 6 gradient steps, but megatron's pipeline needs a multiple of pp 4" in error
    assert "use global batch 16 or 32" in error
    [job] = solution(32, micro_batch=None, max_micro_batch=8)
    assert (job.micro_batch, job.gradient_steps) == (2, 4)


def test_tp_may_span_the_nodes_of_one_nvlink_domain():
    def warnings(node, nodes):
        return " ".join(messages(solved(**keys(None, nodes, node=node, tp=16)), "warning"))

    assert "spans" not in warnings("GB200-NVL72", 8)
    assert "tp 16 spans nodes of 8 GPUs" in warnings("DGXH100", 4)


LAYOUTS = [
    ("llama3-8b", "megatron", {"tp": 2, "cp": 2, "pp": 2, "vpp": 4}),
    ("llama3-8b", "megatron", {"pp": 4, "vpp": 3, "recompute": "full", "recompute_layers": 1}),
    ("llama3-8b", "megatron", {"tp": 4, "sharding": "zero1", "dp_replicate": 2, "overlap": False}),
    (MOE, "megatron", {"tp": 2, "ep": 8, "etp": 1, "pp": 4, "precision": "fp8"}),
    (MOE, "generic", {"ep": 8, "cp": 2, "pp": 2, "vpp": 2, "attention": "flash"}),
    (MOE, "nemo", {"ep": 8, "pp": 4, "vpp": 2}),
    (MOE, "torchtitan", {"ep": 8, "pp": 2, "vpp": 2, "dp_replicate": 2}),
    ("llama3-8b", "torchtitan-0.4", {"cp": 2, "pp": 2}),
]


@pytest.mark.parametrize(
    "launch", [{}, {"launch": {"command": "train.py --module recipes --config run"}}]
)
@pytest.mark.parametrize(("model", "trainer", "training"), LAYOUTS)
def test_what_is_rendered_validates_and_imports_back(
    jobmatrix, write, model, trainer, training, launch
):
    def essence(job):
        return [
            getattr(job.training, key) for key in (*LAYOUT_KEYS, "precision", "overlap")
        ], job.split

    path = write("spec.yaml", spec_text(**keys(model, [4, 8], trainer, **training), **launch))
    assert jobmatrix("render", path, "-o", "ci.yml").status == 0
    for flags in ([], ["--spec", path]):
        report = jobmatrix("validate", "ci.yml", *flags, "--format", "json").json
        assert report["problems"] == []
        assert [job["dp"] for job in report["jobs"]] == [job.dp for job in solve(load_spec(path))]
    imported = jobmatrix("import", "ci.yml", "-o", "back.yaml")
    assert imported.status == 0, imported.err
    back = solve(load_spec("back.yaml"))
    assert list(map(essence, back)) == list(map(essence, solve(load_spec(path))))


def test_pins_freeze_the_new_axes(jobmatrix, write):
    auto = dict.fromkeys(("pp", "vpp", "cp", "ep"), "auto")
    path = write(
        "spec.yaml",
        spec_text(**keys(MOE, 4, phase={"micro_batch": None}, sharding="zero1", **auto)),
    )
    [chosen] = solve(load_spec(path))
    assert chosen.ep > 1
    jobmatrix("plan", path, "--pin")
    [pin] = load_spec(path).pinned
    assert pin.training == {key: getattr(chosen, key) for key in auto}
    assert solve(load_spec(path))[0].setup == chosen.setup


def test_megatron_has_no_muon_in_fp16():
    solution = solved(trainer="megatron", training={"optimizer": "muon", "precision": "mixed-fp16"})
    assert "no muon in fp16" in messages(solution)[0]
