"""Sweeps over any key, and variants."""

import copy
import random
from itertools import product

import pytest
import yaml

from matrix import InputError, select, solve
from matrix.core.point import decode_point
from matrix.plan.solver import whole_run
from matrix.plan.solver.pins import add_pins, new_pins
from matrix.text.source import Source
from tests.specs import HOSTILE, load, messages, solved, spec_text

BF16 = {"precision": "mixed-bf16", "attention": "flash"}
H100 = {"DGXH100": {"nodes": [1]}}
# Where each list may stand, and the values that it draws on.
LISTS = {
    ("model",): ["gpt2", "gpt2-medium", "bert-base"],
    ("training", "precision"): ["amp-bf16", "mixed-bf16", "pure-bf16"],
    ("training", "optimizer"): ["adamw", "sgd", "lamb"],
    ("variables", "SEED"): ["1", "2", "10"],
    ("variables", "lr"): ["a b", "a-b", "a_b", HOSTILE],
    ("node_types", "DGXH100", "training", "tp"): [1, 2, 4],
    ("node_types", "DGXA100", "variables", "FLAGS"): ["", "-x", "x"],
    ("phases", 0, "seq_len"): [128, 256, 512],
    ("phases", 0, "lr"): ["1e-3", "2e-3", "3e-3"],
    ("phases", 1, "tokens"): ["1B", "1500M", 12345678],
    ("phases", 1, "training", "sharding"): ["ddp", "zero1", "auto"],
    ("phases", 1, "variables", "DECAY"): ["0.1", "0.10", "1"],
}
VARIANTS = {
    "wide": {"nodes": [2, 4], "phases": {"main": {"global_batch": 512}}},
    "seeded": {"variables": {"SEED": "7"}, "model": "gpt2-large"},
    "slow anneal": {"phases": {"anneal": {"lr": "1e-5"}}},
}


def phase(name, **keys):
    return {"name": name, "seq_len": 128, "global_batch": 256, "lr": "1e-3", "steps": 100, **keys}


def two_phases():
    phases = [phase("main", steps=None, tokens="2B"), phase("anneal", steps=None, tokens="1B")]
    return {
        "name": "demo",
        "model": "gpt2",
        "training": dict(BF16),
        "node_types": {"DGXH100": {"nodes": [1]}, "DGXA100": {"nodes": [1, 2]}},
        "phases": [{k: v for k, v in each.items() if v} for each in phases],
    }


def with_values(data, values):
    data = copy.deepcopy(data)
    for (*parents, key), value in values.items():
        place = data
        for step in parents:
            place = place[step] if isinstance(step, int) else place.setdefault(step, {})
        place[key] = value
    return data


def written_out(variant):
    values = {("model",): variant["model"]} if "model" in variant else {}
    values |= {("variables", name): text for name, text in variant.get("variables", {}).items()}
    if "nodes" in variant:
        values |= {("node_types", n, "nodes"): variant["nodes"] for n in ("DGXH100", "DGXA100")}
    for name, keys in variant.get("phases", {}).items():
        values |= {("phases", int(name == "anneal"), key): value for key, value in keys.items()}
    return values


def solve_data(data):
    return solve(load(yaml.safe_dump(data, sort_keys=False)))


def what_runs(job):
    own = {k: v for k, v in job.variables.items() if not k.startswith("JOBMATRIX_")}
    return job.phase, job.setup, job.lr, job.steps, job.time_limit_min, frozenset(own.items())


def runs_of(solution):
    by_name = {job.name: job for job in solution}
    return [(what_runs(by_name[job.needs]), what_runs(job)) for job in solution if job.needs]


@pytest.mark.parametrize("seed", range(12))
def test_a_sweep_is_its_points_written_out_singly(seed):
    choose = random.Random(seed)
    keys = choose.sample(sorted(LISTS, key=str), choose.randint(1, 3))
    lists = {key: choose.sample(LISTS[key], choose.randint(1, 2)) for key in keys}
    variants = {name: VARIANTS[name] for name in choose.sample(sorted(VARIANTS), seed % 4)}
    base = two_phases() | ({"variants": variants} if variants else {})
    solution = solve_data(with_values(base, lists))

    singly = set()
    for variant, *values in product(variants.values() or [{}], *lists.values()):
        point = dict(zip(lists, values, strict=True)) | written_out(variant)
        singly.update(runs_of(solve_data(with_values(two_phases(), point))))
    assert set(runs_of(solution)) == singly

    names = [job.name for job in solution]
    assert len(set(names)) == len(names)
    ends = [job.run for job in solution if job.needs]
    starts = [job.run for job in solution if not job.needs]
    assert (len(set(starts)), len(set(ends))) == (len(starts), len(ends))
    by_name = {job.name: job for job in solution}
    assert all(
        job.run == by_name[job.needs].run for job in solution if job.needs and job.run in starts
    )

    # A lone rate has no label, as in the first release, so its list must have two to begin with.
    longer = {
        key: values if key == ("phases", 0, "lr") and len(values) == 1 else LISTS[key]
        for key, values in lists.items()
    }
    wider = {job.name: what_runs(job) for job in solve_data(with_values(base, longer))}
    assert {job.name: what_runs(job) for job in solution}.items() <= wider.items()


def test_names_say_what_differs():
    solution = solved(
        {"seq_len": [512], "tokens": ["2B"], "lr": ["1e-3", "2e-3"]},
        model=["gpt2"],
        variables={"WEIGHT_DECAY": [0.1], "DATA": ["web"]},
    )
    assert solution[0].name == "demo--DGX1_gpt2_seq512_tokens2B_lr1e-3_weight-decay0.1_data-web"
    assert solution[0].to_json()["sweep"] == {
        "model": "gpt2",
        "seq_len": 512,
        "tokens": 2 * 10**9,
        "lr": "1e-3",
        "WEIGHT_DECAY": "0.1",
        "DATA": "web",
    }


def test_long_points_keep_within_the_limits_and_apart():
    variables = {f"A_LONG_VARIABLE_{n}": ["x" * 30] for n in range(8)} | {"LAST": ["1", "2"]}
    jobs = solved(phases=[phase("a"), phase("b")], node={"nodes": [2]}, variables=variables).jobs
    assert len({job.name for job in jobs}) == 4
    assert max(len(job.name) for job in jobs) == 128
    assert len({job.run for job in jobs}) == 2
    assert max(len(job.run) for job in jobs) <= 200


def test_any_text_reaches_the_job_and_its_point():
    texts = [HOSTILE, "", "é", "/data/a&b=c"]
    jobs = solved(variables={"TEXT": texts}).jobs
    assert [job.variables["TEXT"] for job in jobs] == texts
    assert [decode_point(job.variables["JOBMATRIX_SWEEP"])["TEXT"] for job in jobs] == texts
    assert all(job.name.isascii() and not set(job.name) & set(" $/\"'") for job in jobs)


@pytest.mark.parametrize(
    "anneals",
    [
        {"phases": [phase("main"), phase("anneal", steps=[10, 20])]},
        {
            "phases": [phase("main"), phase("anneal", steps=10)],
            "variants": {"short": None, "long": {"phases": {"anneal": {"steps": 20}}}},
        },
    ],
    ids=["list", "variants"],
)
def test_anneals_share_one_main_phase(anneals):
    main, short, long = solved(**anneals)
    assert [(job.steps, job.needs) for job in (short, long)] == [(10, main.name), (20, main.name)]
    assert {job.variables["JOBMATRIX_PARENT_RUN"] for job in (short, long)} == {main.run}
    assert len({main.run, short.run, long.run}) == 3


def test_a_phase_with_one_value_overrides_a_list_above_it():
    phases = [phase("a", variables={"SEED": 0}), phase("b")]
    jobs = solved(phases=phases, variables={"SEED": [1, 2]})
    assert [(job.phase, job.variables["SEED"]) for job in jobs] == [
        ("a", "0"),
        ("b", "1"),
        ("b", "2"),
    ]


def test_variants_may_give_what_the_spec_leaves_out():
    variants = {
        "small": {"model": "gpt2", "nodes": 1, "phases": {"1": {"lr": "6e-4", "steps": 5}}},
        "large": {
            "model": "gpt2-large",
            "node_types": {"dgx-1": {"nodes": [4]}},
            "phases": {"1": {"lr": "2e-4", "global_batch_tokens": "64Ki", "tokens": "1M"}},
        },
    }
    keys = {"lr": None, "seq_len": 128, "steps": 9}
    jobs = solved(keys, node_types={"DGX1": {}}, variants=variants)
    assert [(j.setup.model.name, j.nodes, j.lr.text, j.global_batch, j.steps) for j in jobs] == [
        ("gpt2", 1, "6e-4", 256, 5),
        ("gpt2-large", 4, "2e-4", 512, 16),
    ]
    assert [job.variables["JOBMATRIX_MODEL"] for job in jobs] == ["gpt2", "gpt2-large"]


def test_a_batch_in_tokens_holds_at_every_length():
    scaling = {"rule": "linear", "base_batch_tokens": "128Ki"}
    keys = {"global_batch": None, "global_batch_tokens": "256Ki", "lr_scaling": scaling}
    jobs = solved({**keys, "seq_len": [512, 2048]})
    assert [(job.global_batch, job.lr.text) for job in jobs] == [(512, "2e-3"), (128, "2e-3")]


def test_tokens_per_parameter_sizes_each_run():
    keys = {"seq_len": 1024, "tokens_per_parameter": 20, "max_micro_batch": 1}
    jobs = solved(keys, model=["gpt2", "gpt2-medium"])
    tokens = [20 * 124_439_808, 20 * 354_823_168]
    assert [job.steps for job in jobs] == [-(-n // (256 * 1024)) for n in tokens]


def test_it_counts_the_active_parameters_of_experts_and_says_so():
    keys = {"seq_len": 1024, "tokens_per_parameter": 1, "max_micro_batch": 1}
    solution = solved(keys, model="mixtral-8x7b")
    assert solution[0].steps * 256 * 1024 == pytest.approx(12.9e9, rel=0.01)
    assert "12.9B active parameters of mixtral-8x7b, not all 46.7B" in messages(solution, "note")[0]


@pytest.mark.parametrize(
    ("entry", "left"),
    [
        ({"model": "GPT2", "SEED": 2}, 6),
        ({"variables": {"SEED": [1]}}, 4),
        ({"training": {"tp": 2}, "model": ["gpt2-medium"]}, 6),
        ({"tp": 2, "seq_len": "1Ki"}, 4),
    ],
)
def test_exclude_matches_any_axis(entry, left):
    top = {
        "model": ["gpt2", "gpt2-medium"],
        "training": {"tp": [1, 2]},
        "variables": {"SEED": [1, 2]},
    }
    assert len(solved({"seq_len": 1024}, **top, exclude=[entry])) == left


def test_only_keeps_whole_runs_under_their_names():
    phases = [phase("a", lr=["1e-3", "2e-3"]), phase("b", lr=["2e-3", "4e-3"], steps=[1, 2])]
    spec = load(spec_text(node={"nodes": [2]}, phases=phases, variables={"SEED": [1, 2]}))
    part = solve(select(spec, only={"steps": [2], "SEED": ["1,2"], "lr": ["0.001"]}))
    assert [(j.phase, j.lr.text, j.steps) for j in part] == [("a", "1e-3", 100)] * 2 + [
        ("b", "2e-3", 2)
    ] * 2
    assert set(map(repr, part)) <= set(map(repr, solve(spec)))
    with pytest.raises(InputError, match='no SEED "3"; Choose from 1 or 2'):
        select(spec, only={"SEED": [3]})


def test_each_point_has_its_own_pin_but_seeds_share_one():
    top = {"model": ["gpt2", "gpt2-xl"], "training": BF16, "variables": {"SEED": [1, 2]}}
    text = spec_text({"max_micro_batch": None, "seq_len": 1024}, node_types=H100, **top)
    solution = solve(load(text))
    pins = new_pins(solution)
    assert [pin["sweep"] for pin in pins] == [{"model": "gpt2"}, {"model": "gpt2-xl"}]
    pins[1]["micro_batch"] = 1
    pinned = solve(load(add_pins(Source("spec.yaml", text), pins)))
    assert [job.micro_batch for job in pinned] == [solution[0].micro_batch] * 2 + [1, 1]
    assert new_pins(pinned) == []


def test_seeds_are_searched_once(monkeypatch):
    searched, choose = [], whole_run.choose
    monkeypatch.setattr(whole_run, "choose", lambda *given: searched.append(1) or choose(*given))
    assert len(solved(model=["gpt2", "bert-base"], variables={"SEED": list(range(9))})) == 18
    assert len(searched) == 2


def test_the_budget_covers_every_point():
    keys = {"seq_len": 1024, "steps": 100_000, "max_micro_batch": 4}
    one = solved(keys, model="gpt2").gpu_hours
    over = solved(keys, model="gpt2", budget=int(2 * one), variables={"SEED": [1, 2, 3]})
    assert "over its budget" in messages(over)[0]


def test_a_sweep_past_the_limit_names_its_product():
    lists = {name: list(range(100)) for name in "ABCDE"}
    product = "2 node counts x 100 A x 100 B x 100 C x 100 D x 100 E make 20,000,000,000 jobs"
    with pytest.raises(InputError, match=product):
        solved(node={"nodes": [1, 2]}, variables=lists)


@pytest.mark.parametrize(
    ("keys", "top", "message"),
    [
        ({}, {"variables": {"SEED": [1, 1]}}, "SEED lists 1 twice"),
        ({}, {"variables": {"SEED": []}}, "SEED must not be empty"),
        ({}, {"variables": {"SEED": [[1]]}}, "not a list"),
        ({}, {"model": ["gpt2", "GPT-2"]}, "model lists gpt2 twice"),
        ({}, {"training": {"precision": ["bf61"]}}, 'precision cannot be "bf61"'),
        ({}, {"training": {"tp": [1, "auto"]}}, "auto needs a model"),
        ({"tokens_per_parameter": 20, "seq_len": 8}, {}, "tokens_per_parameter needs a model"),
        ({"tokens_per_parameter": 20, "steps": 8}, {}, "steps contradicts tokens_per_parameter"),
        (
            {"global_batch": None, "global_batch_tokens": 4096, "seq_len": [64, 100]},
            {},
            "not a whole number of samples of 100",
        ),
        ({}, {"exclude": [{"SEDE": 1}], "variables": {"SEED": [1]}}, 'did you mean "SEED"'),
        ({}, {"exclude": [{"SEED": 3}], "variables": {"SEED": [1]}}, 'no SEED "3"'),
        ({"lr": None}, {"variants": {"a": {}}}, "phase 1 of variant a needs lr"),
        ({}, {"variants": {"a": {"phases": {"2": {}}}}}, 'no phase "2"'),
        ({}, {"variants": {"a": {"phases": {"1": {"lrr": 1}}}}}, 'unknown key "lrr"'),
        ({}, {"variants": {"a": {"lr": 1}}}, 'unknown key "lr"'),
        ({}, {"variants": {"a b": {}, "a-b": {}}}, "is the same name as"),
        ({}, {"variants": {"a": {}}, "node_types": {"DGX1": {}}}, "a needs nodes"),
    ],
)
def test_mistakes_are_named(keys, top, message):
    with pytest.raises(InputError, match=message):
        solved(keys, **top)
