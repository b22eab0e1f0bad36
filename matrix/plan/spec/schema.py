"""Check a spec or a measurements file against its JSON Schema, and word each fault for a person."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from matrix.plan.spec.fields import Field
from matrix.text.resources import SCHEMAS
from matrix.text.wording import choose_from, closest, listing, quoted

if TYPE_CHECKING:
    from jsonschema import ValidationError

_TYPES = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a list",
    "object": "a mapping",
    "null": "null",
}
_BOUNDS = {"minimum": "at least", "exclusiveMinimum": "above", "maximum": "at most"}


def load_schema(name: str) -> dict[str, Any]:
    return dict(json.loads((SCHEMAS / f"{name}.json").read_bytes()))


def check_schema(root: Field, schema: dict[str, Any]) -> None:
    from jsonschema import Draft202012Validator

    for error in Draft202012Validator(schema).iter_errors(root.data):
        field = root
        for step in error.absolute_path:
            field.malformed = True
            field = field.elements[step] if isinstance(step, int) else field[step]
        field.malformed = True
        _explain(error, field)


def _explain(error: ValidationError, field: Field) -> None:
    schema: Any = error.schema
    expected: Any = error.validator_value
    keyword, value = str(error.validator), quoted(field.spelling)
    if "propertyNames" in error.schema_path:
        message = f"{quoted(error.instance)} is not a variable's name"
        field[str(error.instance)].error(message, "use letters, digits and _", on_key=True)
    elif keyword == "additionalProperties":
        _unknown_keys(field, list(schema["properties"]))
    elif keyword == "required":
        _missing_keys(field, schema)
    elif keyword == "enum":
        hint = choose_from(field.spelling or "", expected)
        field.error(f"{field.key} cannot be {_described(field)}", hint)
    elif keyword == "const":
        if field.spelling != str(expected):  # quotes around it do no harm
            hint = "a later version needs a later jobmatrix"
            field.error(f"{field.key} must be {expected}, not {_described(field)}", hint)
    elif keyword == "type":
        names = [_TYPES[name] for name in ([expected] if isinstance(expected, str) else expected)]
        hint = "to mean text, quote it" if "text" in names and field.members else ""
        field.error(f"{field.key} must be {listing(names)}, not {_described(field)}", hint)
    elif keyword in _BOUNDS:
        bound = f"{expected:g}" if 0 < expected < 1 else f"{expected:,.0f}"
        field.error(f"{field.key} must be {_BOUNDS[keyword]} {bound}, not {value}")
    elif keyword in ("minItems", "minLength", "minProperties"):
        field.error(f"{field.key} must not be empty")
    else:
        field.error(f"{field.key} cannot be {value}", schema.get("description", ""))


def _unknown_keys(field: Field, valid: list[str]) -> None:
    for key, member in field.members.items():
        if key in valid:
            continue
        hint = choose_from(key, valid)
        if key.isdigit() and not member:
            hint = "between braces a comma ends the value, so write the number without one"
        member.error(f"unknown key {quoted(key)}", hint, on_key=True)


def _missing_keys(field: Field, schema: Any) -> None:
    # A misspelt key is reported as unknown; reporting it as missing too would be noise.
    valid = schema["properties"]
    meant = {closest(key, valid) if key not in valid else key for key in field.members}
    if missing := [key for key in schema["required"] if key not in meant]:
        field.lacks(missing, valid[missing[0]]["description"])


def _described(field: Field) -> str:
    if field.spelling is not None:
        return quoted(field.spelling)
    return "empty" if not field else "a list" if isinstance(field.data, list) else "a mapping"
