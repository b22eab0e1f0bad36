import json
from dataclasses import replace

import pytest
import yaml
from jsonschema import Draft202012Validator

from matrix.catalog.lookup import entries, find_workload, workload_names
from matrix.core.layout import CHOICES
from matrix.plan.spec.load import load_spec, parse_spec
from matrix.text.resources import SCHEMAS

SCHEMA = json.loads((SCHEMAS / "spec.json").read_text())


def referred(schema):
    return SCHEMA["$defs"].get(schema.get("$ref", "").rpartition("/")[2], {})


def undescribed(schema):
    if not isinstance(schema, dict):
        return
    yield from (
        k
        for k, v in schema.get("properties", {}).items()
        if not (referred(v) | v).get("description")
    )
    for value in schema.values():
        yield from undescribed(value)


def test_it_is_a_valid_schema_with_every_key_described():
    Draft202012Validator.check_schema(SCHEMA)
    assert list(undescribed(SCHEMA)) == []


def test_its_choices_are_the_code_s():
    training = SCHEMA["$defs"]["training"]["properties"]
    assert {
        key: tuple(v for v in training[key]["enum"] if v != "auto") for key in CHOICES
    } == CHOICES
    runtimes = SCHEMA["properties"]["trainer"]["properties"]["runtime"]["enum"]
    assert sorted(runtimes) == sorted(entries("runtimes"))


@pytest.mark.parametrize("name", workload_names())
def test_workloads_pass_it(name):
    """They skip the schema when loaded by name."""
    source = find_workload(name)
    assert replace(parse_spec(source), where={}) == replace(load_spec(name), where={})
    Draft202012Validator(SCHEMA).validate(yaml.safe_load(source.text))
