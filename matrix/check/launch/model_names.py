"""Tell whether a config or a recipe is named for another model than the spec's."""

import re

from matrix.catalog.lookup import canonical_name
from matrix.catalog.models import Model, find_model
from matrix.plan.estimate.parameters import count_parameters
from matrix.text.numbers import suffix_value

# In `llama3_8b` and `qwen3_1_7b`, a digit before the size may be a version or a part of the size.
_SIZE_IN_NAME = re.compile(r"(?<![\dx])(?<!_a)(?<!-a)(?:(\d+)[._p])?(\d+)([bm])(?![a-z\d])")
_SIZE_TOLERANCE = 1.3  # names round, and some leave the embeddings out


def names_another_model(name: str, model: Model) -> bool:
    """Whether the name is another model's, by the catalog or else by a size in it such as `70b`."""
    parameters = count_parameters(model)
    if known := canonical_name("models", name.replace("_", "-")):
        other = find_model(known)
        return (other.layers, other.hidden, other.ffn) != (model.layers, model.hidden, model.ffn)
    sizes = [
        float(number) * suffix_value(unit)
        for before, digits, unit in _SIZE_IN_NAME.findall(name)
        for number in (digits, f"{before or 0}.{digits}")
    ]
    if sizes:
        return all(max(s / parameters, parameters / s) > _SIZE_TOLERANCE for s in sizes if s)
    return "debug" in name and parameters > 1e8
