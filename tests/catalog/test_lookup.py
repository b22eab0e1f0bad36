import json

import pytest
from jsonschema import Draft202012Validator

from matrix.catalog.hardware import all_gpus, all_node_types, find_gpu, find_node_type
from matrix.catalog.lookup import UnknownName, entries, fold
from matrix.catalog.trainers import all_trainers, find_trainer
from matrix.text.resources import SCHEMAS


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("a100", "a100-sxm4-80gb"),
        ("V100 16GB", "v100-sxm2-16gb"),
        ("TITAN V", "titan-v"),
        ("RTX4090", "rtx-4090"),
        ("NVIDIA GeForce RTX 4090", "rtx-4090"),
        ("NVIDIA A100-SXM4-80GB", "a100-sxm4-80gb"),
        ("NVIDIA A100 80GB PCIe", "a100-pcie-80gb"),
        ("NVIDIA H100 80GB HBM3", "h100-sxm5-80gb"),
        ("Tesla V100-SXM2-32GB", "v100-sxm2-32gb"),
        ("AMD Instinct MI300X", "mi300x"),
    ],
)
def test_gpu_names(typed, name):
    assert find_gpu(typed).name == name


def test_names_match_whatever_their_spelling():
    assert {find_node_type(name).name for name in ("DGX-1", "dgx1", "Dgx 1")} == {"DGX1"}
    assert find_trainer("Megatron-LM") is find_trainer("megatron")


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(UnknownName, match='did you mean "DGXH100"'):
        find_node_type("DGXH10")


@pytest.mark.parametrize("file", ["gpus", "node_types", "trainers", "models"])
def test_no_spelling_has_two_meanings(file):
    names = [
        fold(s) for name, entry in entries(file).items() for s in (name, *entry.get("aliases", ()))
    ]
    assert len(names) == len(set(names))


def test_every_entry_has_a_source():
    assert [e.name for e in (*all_gpus(), *all_node_types(), *all_trainers()) if not e.source] == []


@pytest.mark.parametrize("name", entries("trainers"))
def test_a_user_could_have_written_each_trainer(name):
    schema = json.loads((SCHEMAS / "spec.json").read_text())
    validator = Draft202012Validator({**schema["properties"]["trainer"], "$defs": schema["$defs"]})
    text = json.dumps(entries("trainers")[name]).replace('"replaced_by":', '"unless":')
    entry = json.loads(text.replace('"choice_flags":', '"switches":'))
    for key in ("aliases", "behaviour", "schedule_settings"):  # which go with a trainer's module
        entry.pop(key, None)
    assert [error.message for error in validator.iter_errors(entry)] == []
