"""Describe today's interface as plain data, to compare with what a release had."""

import json
from functools import reduce
from operator import getitem

import typer

from matrix.cli.main import build_app


def flags():
    """Each command's flags, and whether they take a value."""
    return {
        name: [
            flag + ("" if parameter.is_flag else " VALUE") + ("..." if parameter.multiple else "")
            for parameter in command.params
            for flag in (*parameter.opts, *parameter.secondary_opts)
            if flag.startswith("-")
        ]
        for name, command in typer.main.get_command(build_app()).commands.items()
    }


def json_keys(value, path=""):
    """The path and type of every value that is not null."""
    if isinstance(value, list):
        return {key for item in value for key in json_keys(item, f"{path}[]")}
    if isinstance(value, dict):
        keys = {f"{path}.{key}" for key in value}
        nested = {key: item for key, item in value.items() if key != "variables"}
        return keys.union(*(json_keys(item, f"{path}.{key}") for key, item in nested.items()))
    kind = "number" if type(value) in (int, float) else type(value).__name__
    return set() if value is None else {f"{path}: {kind}"}


def spec_keys(schema, part=None, path=""):
    part = schema if part is None else part
    if not isinstance(part, dict):
        return set()
    found = set()
    if "$ref" in part:
        found |= spec_keys(schema, reduce(getitem, part["$ref"].split("/")[1:], schema), path)
    for key, child in part.get("properties", {}).items():
        found |= {f"{path}.{key}"} | spec_keys(schema, child, f"{path}.{key}")
    children = [part[k] for k in ("items", "additionalProperties", "then", "else") if k in part]
    children += [child for k in ("allOf", "anyOf", "oneOf") for child in part.get(k, ())]
    # A list that sweeps a key holds what the key itself may, and so names no further keys.
    children = [c for c in children if not (isinstance(c, dict) and is_own_list(schema, part, c))]
    return found.union(*(spec_keys(schema, child, path) for child in children))


def is_own_list(schema, part, child):
    return "$ref" in child and reduce(getitem, child["$ref"].split("/")[1:], schema) is part


def solved(plan_output):
    """What a plan settles exactly, and what it takes from measurements. Estimates may improve."""
    keys = ("name", "global_batch", "micro_batch", "gradient_steps", "lr", "tp", "pp", "dp")
    return [
        {
            **{key: job[key] for key in (*keys, "sharding", "recompute")},
            "memory": job["memory"] and job["memory"]["basis"],
            "speed": (speed := job["speed"]) and speed["basis"],
            "step_s": speed["step_s"] if speed and speed["basis"] == "measured" else None,
        }
        for job in json.loads(plan_output)["jobs"]
    ]
