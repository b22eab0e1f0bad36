import contextlib
import copy
import random
import textwrap

import pytest
import yaml

from matrix import InputError, JobmatrixError, load_spec, render, solve
from tests.specs import load, solved, spec_text

MINIMAL = """\
name: demo
node_types:
  DGX1: {nodes: [1, 4]}
phases:
  - {name: a, global_batch: 65536, lr: 6e-3, max_micro_batch: 16}
"""


def problems(text):
    with pytest.raises(InputError) as failure:
        load(textwrap.dedent(text))
    return [(p.location.line, p.location.column, p.full_message) for p in failure.value.problems]


def test_all_errors_come_at_once_each_in_its_place():
    found = problems(
        """\
        name: demo
        trainer: megatorn
        training: {precision: mixed-fp61}
        node_types:
          DGXX1: {nodes: [1, 0]}
        phases:
          - name: a
            global_bacth: 256
            lr: fast
        """
    )
    assert [(line, column) for line, column, _ in found] == [
        (2, 10), (3, 23), (5, 3), (5, 22), (8, 5), (9, 9),
    ]  # fmt: skip
    texts = [message for _, _, message in found]
    assert 'did you mean "megatron"' in texts[0]
    assert 'did you mean "mixed-fp16"? Choose from fp32, tf32' in texts[1]
    assert 'needs gpu and gpus; did you mean "DGX1"' in texts[2]
    assert "at least 1" in texts[3]
    assert 'did you mean "global_batch"' in texts[4]
    assert '"fast" is not a number' in texts[5]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("65536", "64k", "may mean 65536 or 64000"),
        ("65536", "65,536", "a comma ends the value"),
        ("65536", "[32,768, 65,536]", "write 32768"),
        ("65536", "[65,536]", "write 65536"),
        ("65536", '"256,512"', "write 256512 or [256, 512]"),
        ("65536", '"65,536, 32,768"', "write [65536, 32768]"),
        ("[1, 4]", '"4,128"', "write 4128 or [4, 128]"),
        ("[1, 4]", '"1,4,16"', "write [1, 4, 16]"),
        ("[1, 4]", '"200,000"', "over the limit of 100,000"),
        ("[1, 4]", "[1], gpus_per_node: 4", 'did you mean "gpus"'),
        ("6e-3", '"1e-3,2e-3"', "write [1e-3, 2e-3]"),
        ("6e-3", '"1,5e-3"', "decimals with a point"),
        ("6e-3", '"0,006"', "decimals with a point"),
        ("6e-3", "6e-3, training: {tp: Auto}", "write auto, or a number"),
        ("65536", "[256, 256]", "lists 256 twice"),
        ("65536", "999999999999999989", "over the limit of 2,147,483,648"),
        ("[1, 4]", "[1000000000000000000]", "over the limit of 100,000"),
        ("[1, 4]", "[]", "must not be empty"),
        ("6e-3", "[6e-3, 0.006]", "lists 0.006 twice"),
        ("6e-3", "6e-3, lr: 1e-3", "lr is given twice"),
        ("6e-3", "6e-3, per_gpu_batch: 4", "per_gpu_batch contradicts global_batch"),
        ("6e-3", "6e-3, tokens: 2T", "tokens needs seq_len"),
        ("global_batch: 65536,", "", "needs global_batch"),
        (
            "global_batch: 65536",
            "seq_len: 1024, global_batch_tokens: 4000000",
            "3,999,744 or 4,000,768",
        ),
        ("batch: 16", "batch: {DGX2: 16}", 'no node type "DGX2"'),
        ("batch: 16", "batch: 16, micro_batch: 32", "above max_micro_batch"),
        ("demo", "demo\nversion: 2", "version must be 1"),
        ("demo", "{{ demo }}", "quote"),
        ("demo", "!!python/object/apply:os.getcwd []", "no YAML tag"),
        ("demo", "*demo", "no anchor &demo"),
        ("demo", "demo\ntraining: {tp: auto}", "auto needs a model"),
        ("demo", "demo\nmodel: gpt2\nbudget: 100", "needs steps or tokens"),
        ("demo", "demo\nmodel: gpt-3", "unknown model"),
        ("demo", "demo\nexclude: [{phase: b}]", 'no phase "b"'),
        ("demo", "demo\nvariables: {LR: 1}", "would override a solved value"),
        ("demo", "demo\nvariables: {a-b: 1}", "not a variable's name"),
        ("demo", 'demo\nvariables: {A: "\\0"}', "NUL"),
        ("demo", "demo\ntrainer: {settings: {lr: RATE}}", "needs a setting that holds micro_batch"),
        ("demo", "demo\nlaunch: {script: a, command: b}", "contradicts script"),
        ("  DGX1:", "  dgx-1: {nodes: 1}\n  DGX1:", "the same name"),
    ],
)
def test_a_mistake_is_named(old, new, expected):
    assert expected in " ".join(text for _, _, text in problems(MINIMAL.replace(old, new)))


@pytest.mark.parametrize("spelling", ["2e-5", "2.0e-5", '"2e-5"', "0.00002"])
def test_a_rate_keeps_its_spelling_and_is_quoted(spelling):
    solution = solve(load(MINIMAL.replace("6e-3", spelling)))
    assert float(solution[0].lr.value) == 2e-5
    assert 'LR: "{}"\n'.format(spelling.strip('"')) in render(solution)


@pytest.mark.parametrize("typed", ["04:00:00", "010", "yes", "True", "1.10", "1_024", "2024-01-01"])
def test_an_unquoted_variable_stays_as_typed(typed):
    assert load(f"{MINIMAL}variables:\n  X: {typed}\n").variables == {"X": typed}


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("DGX1", "dgx-1").replace("65536", '"65,536"').encode(),
        lambda text: ('version: "1"\n' + text.replace("demo", "de\u0301mö")).encode(),
        lambda text: f"---\n{text}---\n".encode(),
    ],
)
def test_however_it_is_saved_the_result_is_the_same(tmp_path, encode):
    path = tmp_path / "spec.yaml"
    path.write_bytes(encode(MINIMAL))
    assert render(solve(load_spec(path)), command="x") == render(solve(load(MINIMAL)), command="x")


def test_a_card_may_be_named_by_its_number():
    assert load(spec_text(node={"gpu": 4090})).node_types[0].node.gpu.name == "rtx-4090"


def test_anchors_and_merges_work():
    spec = load(
        MINIMAL.replace("- {name", "- &first {name") + "  - {<<: *first, name: b, lr: 1e-3}\n"
    )
    assert [(p.name, p.batches, p.rates[0].text) for p in spec.phases] == [
        ("a", (65536,), "6e-3"),
        ("b", (65536,), "1e-3"),
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "the spec is empty"),
        ("- a\n", "a spec is a mapping"),
        ("job:\n  script: [x]\n", "this is a CI file"),
        ("a: &a [*a]\n", "inside its own anchor"),
        ("a: " + "[" * 100_000, "limit of 100 levels"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
            "limit of 100,000 values",
        ),
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 200}]", "limit of .* 16 MiB"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200)),
            "aliases expanded.* 100 levels",
        ),
        ("".join(f"key{n}: 1\n" for n in range(5000)), "more than 200 errors"),
    ],
    ids=[
        "empty",
        "list",
        "ci-file",
        "recursive",
        "deep",
        "alias-bomb",
        "text-bomb",
        "chain",
        "noise",
    ],
)
def test_what_is_no_spec_is_refused(text, expected):
    with pytest.raises(InputError, match=expected):
        load(text)


def test_a_user_defines_hardware_and_a_trainer():
    gpu = {"name": "x1", "memory_mib": 1000, "bandwidth_gbs": 10, "fp32_tflops": 1}
    solution = solved(
        node_types={
            "lab": {"gpu": gpu, "gpus": 4, "nodes": 2},
            "DGX1": {"gpu": {"base": "v100", "memory_mib": 15000}, "gpus": 2, "nodes": 1},
        },
        trainer={
            "settings": {"per_gpu_batch": "BS", "micro_batch": "CHUNK", "lr_per_replica": "ETA"}
        },
    )
    lab, dgx = solution
    assert [lab.variables[name] for name in ("NNODES", "BS", "CHUNK", "ETA")] == [
        "2",
        "32",
        "16",
        "1.25e-4",
    ]
    assert (dgx.node.gpu.memory_mib, dgx.node.gpu.fp16_tflops, dgx.gpus) == (15000, 125, 2)


def places(data, path=()):
    children = (
        data.items()
        if isinstance(data, dict)
        else enumerate(data)
        if isinstance(data, list)
        else ()
    )
    for key, child in children:
        yield (*path, key)
        yield from places(child, (*path, key))


@pytest.mark.slow
def test_a_wrong_value_anywhere_gives_a_message_or_a_pipeline():
    whole = yaml.safe_load(
        spec_text(
            {"seq_len": 64, "steps": 9, "lr_scaling": {"rule": "sqrt", "base_batch": 8}},
            {"gpu": {"base": "t4", "memory_mib": 9000}, "tags": ["a"], "price_per_gpu_hour": 1},
            model={"base": "gpt2", "layers": 2},
            trainer={
                "base": "hf",
                "settings": {"lr": {"variable": "R"}},
                "supports": {"sharding": ["ddp"]},
            },
            training={"tp": 1, "sharding": "auto"},
            exclude=[{"nodes": 4}],
            pinned=[{"phase": "1", "micro_batch": 2, "time_limit": "1h"}],
            variables={"A": {"value": "x", "expand": True}},
            launch={"command": "train.py", "container": {"image": "i", "mounts": ["a:b"]}},
            gitlab={"rules": [{"if": "$X"}], "timeout": "2h"},
            slurm={"options": ["--exclusive"]},
            budget=1000,
        )
    )
    assert len(solve(load(yaml.safe_dump(whole)))) == 1
    wrong = [None, True, 0, -1, 1.5, 2.0, 10**30, "", "x", "auto", [], [[]], [None], {}, {"x": {}}]
    choose = random.Random(7)
    for *parents, key in places(whole):
        for value in choose.sample(wrong, 5):
            holder = data = copy.deepcopy(whole)
            for parent in parents:
                holder = holder[parent]
            holder[key] = value
            with contextlib.suppress(JobmatrixError):
                assert yaml.safe_load(render(solve(load(yaml.safe_dump(data)))))


def test_a_node_type_of_ones_own_has_an_nvlink_domain():
    def node(domain):
        rack = {"gpu": "gb200", "gpus": 4, "nodes": [9], "nvlink_gpus": domain}
        return load(spec_text(node_types={"rack": rack})).node_types[0].node

    assert node(36).domain_gpus == 36
    with pytest.raises(InputError, match="nvlink_gpus 6 does not go with nodes of 4 GPUs"):
        node(6)
