import ast
import itertools
import random
from dataclasses import replace

import pytest

from matrix import load_spec, select, solve
from matrix.core.constraints import check_parallelism, schedule_needs
from matrix.core.layout import AXIS_NAMES, Training
from matrix.core.setup import Setup
from matrix.plan.estimate.memory import estimate_memory, fits
from matrix.plan.estimate.speed import step_seconds
from matrix.plan.measurements.evidence import Evidence
from matrix.plan.solver.fewest_nodes import fewest_nodes
from matrix.plan.solver.pins import new_pins
from matrix.plan.solver.ranking import TOO_CLOSE
from matrix.plan.solver.search import Search
from matrix.plan.solver.solve import attempt
from matrix.plan.solver.sweep import expand
from tests.conftest import ROOT
from tests.specs import load, messages, solved, spec_text

AUTO = {"tp": "auto", "pp": "auto", "sharding": "auto", "recompute": "auto"}
BF16 = {"precision": "mixed-bf16", "optimizer": "adamw", "attention": "flash"}


def estimated(nodes=1, training=None, model="llama2-7b", phase=None, **top):
    keys = {"seq_len": 2048, "max_micro_batch": None, **(phase or {})}
    hardware = {"DGXA100": {"nodes": nodes}}
    training = {**BF16, **(training or {})}
    return load(spec_text(keys, model=model, training=training, **{"node_types": hardware, **top}))


def brute_force(spec):
    """Every valid setup that fits, found with nothing but the constraints and the estimate."""
    [group], [phase], trainer = spec.node_types, spec.phases, spec.trainer
    [nodes], [batch] = group.counts, phase.batches
    gpus = nodes * group.node.gpus
    options = {key: range(1, gpus + 1) for key in ("tp", "pp", "cp", "ep")}
    options = {key: [n for n in sizes if gpus % n == 0] for key, sizes in options.items()}
    options |= {"vpp": (1, 2, 3, 4, 5, 6, 8, 12, 16)}
    options |= {key: [1] for key in options if key not in trainer.parallelism}
    options |= {"sharding": [s for s in trainer.choices("sharding") if s != "dataparallel"]}
    options |= {"recompute": trainer.choices("recompute")}
    keys = [key for key, value in spec.training.items() if value == "auto"]
    for values in itertools.product(*(options[key] for key in keys)):
        chosen = dict(zip(keys, values, strict=True))
        if gpus % (chosen["tp"] * chosen["pp"] * chosen.get("cp", 1)):
            continue
        training = replace(trainer.training, **BF16, **chosen)
        bare = Setup(spec.model, trainer, group.node, nodes, training, phase.seq_len, 1)
        if any(check_parallelism(bare)):
            continue
        splits = [
            (n, batch // (n * bare.dp)) for n in range(1, batch + 1) if batch % (n * bare.dp) == 0
        ]
        splits = [split for split in splits if not schedule_needs(trainer, training, split[1])]
        is_lean = training.sharding in ("ddp", "zero1") and training.recompute == "full"
        for micro, steps in splits[:1] if is_lean and spec.model.experts else splits:
            layers = [None]
            if training.recompute == "full" and trainer.setting("recompute_layers"):
                layers = [*range(1, max(bare.stage_layers)), None]
            partly = (replace(training, recompute_layers=some) for some in layers)
            setups = (bare.with_layout(layout, micro, steps) for layout in partly)
            yield from itertools.islice(filter(fits, setups), 1)


def preferred(setups):
    """By the rule as docs/layouts.md gives it."""
    fastest = {}
    for setup in sorted(setups, key=lambda s: (float(f"{step_seconds(s):.8e}"), -s.micro_batch)):
        fastest.setdefault(setup.training, setup)
    limit_s = 1.02 * min(map(step_seconds, fastest.values()), default=0)

    def order(setup):
        memory, layout = estimate_memory(setup), setup.training
        share = max(round(memory.total_gib / memory.capacity_gib, 2), 0.75)
        is_uneven = len(set(setup.stage_layers)) > 1
        return setup.recomputed_share, len(layout.used_axes), is_uneven, share, layout.complexity

    return sorted((s for s in fastest.values() if step_seconds(s) <= limit_s), key=order)[:1]


SMALL_MOE = {"family": "llama", "layers": 14, "hidden": 2048, "heads": 16}
SMALL_MOE |= {"experts": 32, "top_k": 4, "expert_ffn": 1024}


def random_spec(choose):
    node = {"nodes": choose.choice([1, 2, 3, 4]), "gpus": choose.choice([2, 4, 8])}
    further = choose.choice([["vpp"], ["vpp"], ["cp", "vpp"], ["ep", "vpp"], ["cp", "ep", "vpp"]])
    models = ["gpt2-medium", "gpt2-xl", "llama2-7b", "llama2-13b", "llama3-70b"]
    phase = {"global_batch": choose.choice([24, 64, 96]), "max_micro_batch": None}
    return spec_text(
        phase | {"seq_len": choose.choice([2048, 16384] if "cp" in further else [2048])},
        node_types={choose.choice(["DGXA100-40GB", "DGXH100", "p4d"]): node},
        model=SMALL_MOE if "ep" in further else choose.choice(models),
        trainer=choose.choice(["generic", "megatron", "deepspeed", "torchtitan", "hf"]),
        training=BF16 | AUTO | dict.fromkeys(further, "auto"),
    )


@pytest.mark.slow
def test_the_search_finds_what_brute_force_finds(jobmatrix, write):
    choose, layouts = random.Random(11), set()
    for _ in range(24):
        text = random_spec(choose)
        spec = load(text)
        best = preferred(brute_force(spec))
        assert [job.setup for job in attempt(spec) if job.memory.verdict == "fits"] == best, text
        if best:
            layouts.add(best[0].training)
            path = write("spec.yaml", text)
            jobmatrix("render", path, "-o", "ci.yml")
            report = jobmatrix("validate", "ci.yml", "--spec", path, "--format", "json")
            assert report.json["problems"] == []
    assert len(layouts) > 5


@pytest.mark.parametrize("module", ["search", "ranking", "fewest_nodes"])
def test_the_search_names_no_axis_so_that_a_new_row_in_the_table_is_searched(module):
    nodes = list(ast.walk(ast.parse((ROOT / f"matrix/plan/solver/{module}.py").read_bytes())))
    words = {getattr(node, field, None) for node in nodes for field in ("attr", "arg")}
    words |= {node.value for node in nodes if isinstance(node, ast.Constant)}
    assert words & set(AXIS_NAMES) == set()


def test_auto_gives_megatron_uneven_stages_where_they_are_fastest():
    model = {"base": "llama3-70b", "layers": 78}  # neither 4 nor 8 divides it
    [job] = solve(estimated(8, AUTO, model, {"global_batch": 1024}, trainer="megatron"))
    assert 78 % job.pp
    assert job.variables["PIPELINE_LAYOUT"].startswith("Et*")


def needs_some_recompute(training=None, **top):
    layout = {"sharding": "zero1", "recompute": "auto", **(training or {})}
    return estimated(4, layout, phase={"seq_len": 8192}, **{"trainer": "megatron", **top})


def test_auto_recomputes_only_as_many_layers_as_it_must():
    [job] = solve(needs_some_recompute())
    layers = job.training.recompute_layers
    assert (job.training.recompute, job.memory.verdict) == ("full", "fits")
    assert 1 < layers < 32
    assert job.variables["RECOMPUTE_LAYERS"] == str(layers)
    assert not fits(replace(job.setup, training=replace(job.training, recompute_layers=layers - 1)))


def test_recompute_stays_whole_if_the_spec_says_full_or_the_trainer_cannot_be_told():
    for spec in (
        needs_some_recompute({"recompute": "full"}),
        needs_some_recompute(trainer="deepspeed"),
    ):
        [job] = solve(spec)
        assert (job.training.recompute, job.training.recompute_layers) == ("full", None)


def test_a_pin_keeps_the_recomputed_layers_until_the_spec_sets_recompute():
    solution = solve(needs_some_recompute())
    pins = new_pins(solution)
    assert solve(needs_some_recompute(pinned=pins))[0].setup == solution[0].setup
    [job] = solve(needs_some_recompute({"recompute": "full"}, pinned=pins))
    assert job.training.recompute_layers is None


def test_a_given_layout_that_nearly_fits_renders_with_a_warning():
    def solution(seq_len, **layout):
        layout = {"sharding": "zero1", "recompute": "none", **layout}
        return attempt(estimated(4, layout, phase={"seq_len": seq_len}, trainer="megatron"))

    [job] = near = solution(10240)
    assert job.memory.verdict == "oom"
    [warning] = messages(near, "warning")
    assert "may run out of memory" in warning
    assert "jobmatrix submit --smoke" in warning
    for refused in solution(16384), solution(10240, sharding="auto"):
        assert "nothing fits" in messages(refused)[0]


def test_without_a_figure_the_estimate_is_the_ceiling():
    [job] = solve(estimated(model="gpt2", phase={"global_batch": 8192}))
    assert job.memory.verdict == "fits"
    assert job.micro_batch <= job.memory.max_micro_batch < 2 * job.micro_batch


@pytest.mark.parametrize("key", ["micro_batch", "max_micro_batch"])
def test_the_user_s_figure_beats_the_estimate(key):
    solution = solve(estimated(phase={key: 32}))
    assert (solution[0].micro_batch, solution[0].memory.verdict) == (32, "oom")
    assert "estimated" in messages(solution, "warning")[0]


def test_when_nothing_fits_it_gives_the_fewest_nodes_that_would():
    spec = estimated(1, AUTO, "llama2-70b", trainer="megatron")
    [error] = messages(attempt(spec))
    nodes = int(error.split("the fewest that would fit is ")[1].split()[0])
    verdicts = [
        [job.memory.verdict for job in attempt(select(spec, nodes=[n + 1]))] for n in range(nodes)
    ]
    assert verdicts[-1] == ["fits"]
    assert ["fits"] not in verdicts[:-1]


def test_the_fewest_nodes_agree_with_trying_every_count():
    choose, answers = random.Random(5), set()
    for _ in range(25):
        key, batch = choose.choice(
            [("global_batch", 48), ("global_batch", 64), ("per_gpu_batch", 2)]
        )
        training = {key: AUTO[key] for key in choose.sample(sorted(AUTO), 2)}
        spec = estimated(
            training=training,
            model=choose.choice(["llama2-7b", "llama2-13b", "llama3-70b"]),
            phase={"global_batch": None, key: batch},
            trainer=choose.choice(["generic", "megatron", "deepspeed"]),
            node_types={
                "DGXA100-40GB": {"nodes": list(range(1, 25)), "gpus": choose.choice([1, 4])}
            },
        )
        requests = expand(spec)
        expected = next((r.nodes for r in requests if Search(r.space, Evidence()).has_fit), None)
        found = fewest_nodes(requests[0].space, Evidence())
        assert (found if found and found <= 24 else None) == expected
        answers.add(expected)
    assert len(answers) > 5


def test_node_counts_that_divide_but_would_not_fit_are_said_to():
    def error(nodes):
        spec = estimated(nodes, AUTO, "llama2-70b", {"global_batch": 1024})
        return messages(attempt(spec))[0]

    assert error(3).endswith("With this batch, the fewest that would fit is 4 nodes")
    assert error(7).endswith("nodes (32 or 64 GPUs)")


def test_more_replicas_are_not_offered_as_a_cure():
    [error] = messages(attempt(estimated(trainer="megatron")))
    assert "more nodes alone would not help; set tp, pp, " in error
    assert "sharding and recompute to auto" in error


@pytest.mark.slow
def test_a_mixture_of_experts_on_many_nodes_gets_expert_parallelism_and_no_recompute():
    training = dict.fromkeys((*AXIS_NAMES, "recompute"), "auto") | {"sharding": "zero1"}
    spec = estimated(
        training=training | {"precision": "fp8"},
        model="qwen3-30b-a3b",
        phase={"seq_len": 4096, "global_batch": 4096},
        trainer="megatron",
        node_types={"DGXH200": {"nodes": 64}},
    )
    [job] = solve(spec)
    assert job.ep > 1
    assert job.training.recompute == "none"


def test_a_tie_goes_to_the_simpler_layout():
    """On one GPU there is nothing to shard."""
    [job] = solved(node={"gpus": 1}, phase={"max_micro_batch": 1}, model="gpt2", training=AUTO)
    assert job.training == Training()


def test_the_layout_reaches_the_name_and_the_variables():
    layout = {"tp": 4, "pp": 2, "sharding": "zero1", "recompute": "full"}
    [job] = solve(estimated(2, layout, phase={"micro_batch": 2}, trainer="megatron"))
    assert job.name == "demo--DGXA100_2x8x2x64_tp4pp2_zero1_recompute-full"
    names = ("TP_SIZE", "PP_SIZE", "SHARDING", "RECOMPUTE")
    assert [job.variables[name] for name in names] == ["4", "2", "zero1", "full"]


def test_llama2_70b_has_a_layout_from_16_to_256_nodes():
    solution = solve(select(load_spec("llama2-70b"), node_types=["DGXA100"]))
    assert [(job.nodes, job.global_batch, job.memory.verdict) for job in solution] == [
        (nodes, 1024, "fits") for nodes in (16, 32, 64, 128, 256)
    ]


def test_trials_are_the_best_layouts_short_and_apart():
    spec = estimated(4, AUTO, phase={"lr": [1, 2], "steps": 9000}, trainer="megatron")
    trials = solve(spec, candidates=3)
    assert trials[0].setup == solve(spec)[0].setup
    chosen_s, *others_s = [job.speed.step_s for job in trials]
    assert others_s == sorted(others_s)
    assert chosen_s <= others_s[0] * (1 + TOO_CLOSE)
    for distinct in ("setup", "name", "run"):
        assert len({getattr(job, distinct) for job in trials}) == len(trials) == 3
    assert {(job.global_batch, job.variables["TRAIN_ITERS"], job.needs) for job in trials} == {
        (256, "30", None)
    }


def test_a_layout_that_the_trainer_would_not_be_told():
    own = {
        "parallelism": ["tp"],
        "settings": {"micro_batch": "M", "gradient_steps": "A", "lr": "R"},
    }
    for key in ("tp", "sharding", "recompute"):
        [error] = messages(solved(model="gpt2", trainer=own, training={key: "auto"}))
        assert f"no setting for {key}" in error
    [warning] = messages(solved(trainer=own, training={"tp": 2}), "warning")
    assert "only if it runs with tp 2" in warning
    assert messages(solved(model="gpt2", trainer="nanogpt", training=AUTO)) == []


def test_without_gradient_steps_it_gives_the_largest_batch_that_fits():
    def xlnet(batch):
        phase = {"global_batch": batch, "max_micro_batch": None, "seq_len": 128}
        return solved(phase, model="xlnet-large", trainer="xlnet")

    [error] = messages(xlnet(8192))
    batch = int(error.split("the largest batch that fits is ")[1].split(".")[0])
    assert [job.memory.verdict for job in xlnet(batch)] == ["fits"]
    assert [job.memory.verdict for job in xlnet(batch + 16)] != ["fits"]


def test_too_many_nodes_get_no_advice_about_the_batch():
    [error] = messages(solved(node={"nodes": 3}, trainer="caffe"))
    assert "at most 1 node" in error
