"""Trainers' config files: on their own, or named by a command. The catalog has their keys."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from matrix.catalog.lookup import entries
from matrix.check.readers.description import Command, Config, Document, JobDescription, Value
from matrix.check.readers.project import Project
from matrix.text import yaml
from matrix.text.limits import MAX_CONFIG_NESTING, MAX_SPEC_VALUES
from matrix.text.source import Budget, Source, Span
from matrix.text.toml import parse_toml

_SUFFIXES = (".json", ".yaml", ".yml", ".toml")
_NAMING_VARIABLES = ("DEEPSPEED_CONFIG", "DS_CONFIG")
_NAMING_FLAG = re.compile(r"-.*(config|deepspeed|cfg|recipe|yaml).*", re.IGNORECASE)
_DESCRIBES_SOMETHING_ELSE = re.compile(
    r"model|bert|token|data|vocab|vision|lora|peft|prompt|valid|eval|quant|log|config_name"
)
_MOST_CONFIGS = 4  # of one command
_NULL = ("null", "Null", "NULL", "None", "~", "")
_REFERENCE = re.compile(r"\$\{(\.*)([\w.]+)\}")  # OmegaConf's
# A variable of the environment with a default, as Primus and OmegaConf write it.
_ENVIRONMENT_DEFAULT = re.compile(r"\$\{(?:([A-Z_0-9]+):|oc\.env:(\w+), ?)(\d[\d.e-]*)\}")
# Files that are not read, by keys that all stand at their top.
_OTHER_FORMATS = {
    "a GitHub action": ("runs", "description"),
    "a CircleCI config": ("version", "jobs", "workflows"),
    "a conda environment": ("channels", "dependencies"),
    "a pre-commit config": ("repos",),
    "a SkyPilot task": ("resources", "run"),
    "a Beaker experiment": ("version", "tasks"),
    "a Hydra config": ("defaults",),
    "a model's config.json": ("model_type", "architectures"),
    "a Python project's settings": ("build-system",),
}


def read(source: Source, project: Project) -> Document | None:
    """Read a trainer's config, or name a format that is not read and is surely not GitLab's."""
    reader = ConfigReader(project)
    top = reader.top_keys(source)
    is_data = Path(source.name).suffix.lower() in (".json", ".toml")
    if "script" in top.values() or (len(top) > 500 and not is_data):
        return None
    whole = Span(source, 0, len(source.text))
    job = JobDescription(
        name=source.name, definition=source.name, place=Span(source, 0, 0), body=whole
    )
    kind = next((kind for kind, keys in _OTHER_FORMATS.items() if top.keys() >= set(keys)), "")
    if "MODEL_ARGS" in top:
        job.commands = [_megatron_recipe(reader.values(source), whole)]
    elif not _first_keys().isdisjoint(map(_plain, top)):
        job.configs = [
            with_environment(each, {}) for each in reader.describe([reader.values(source)], {})
        ]
    if job.commands or job.configs:
        return Document(format="config", sources=project.sources, jobs=[job])
    if kind or (Path(source.name).suffix.lower() == ".toml"):
        return Document(format="other", kind=kind or "a TOML file", sources=[source], jobs=[])
    return None


@cache
def _file_formats() -> dict[str, Any]:
    return {name: each for name, each in entries("config_formats").items() if "program" not in each}


@cache
def _first_keys() -> set[str]:
    formats = _file_formats().values()
    keys = [key for each in formats for key in (*each["signs"][0], *each.get("under", ()))]
    return {key.partition(".")[0] for key in keys}


def _megatron_recipe(values: Mapping[str, Value], place: Span) -> Command:
    """The command of one of Megatron-LM's test cases, which list its flags and environment."""
    flags, variables = {}, {}
    for key, value in values.items():
        section, _, name = key.partition(".")
        if section == "MODEL_ARGS" and name.startswith("--") and value.text != "false":
            is_switch = value.text == "true"
            flags[name] = value._replace(name=name, text="" if is_switch else value.text, key=None)
        elif section == "ENV_VARS" and name:
            variables[name] = value._replace(name=name)
        elif key == "MODE":  # the test's script exports it
            variables[key] = value
    return Command(
        program="pretrain.py", place=Span(place.source, 0, 0), flags=flags, variables=variables
    )


def names_a_config(command: Command) -> Iterator[Value]:
    """The paths in a command that may be a config's."""
    flags = command.flags
    for name, value in flags.items():
        is_bare = name in ("-d", "-c") or (name.startswith("--") and name.endswith(("16", "train")))
        if _NAMING_FLAG.fullmatch(name) or is_bare:
            is_file = value.text.endswith(_SUFFIXES)
            if is_file or (not value.known and re.fullmatch(r"-.*config(.?file)?", name)):
                yield value
    yield from (value for value in command.arguments if value.text.endswith(_SUFFIXES))
    yield from (command.variables[name] for name in _NAMING_VARIABLES if name in command.variables)
    stem = flags.get("--config-name") or flags.get("-cn")
    if stem and not stem.text.endswith(_SUFFIXES):  # Hydra looks beside the program
        folder = flags.get("--config-path") or flags.get("-cp")
        path = Path(Path(command.program).parent, folder.text if folder else "conf", stem.text)
        yield stem._replace(text=f"{path}.yaml", known=stem.known and (not folder or folder.known))


def is_a_training_config(command: Command, path: Value) -> bool:
    """Whether a path may hold the batch or the layout, and not describe a model or its data."""
    flag = next((name for name, value in command.flags.items() if value is path), None)
    if flag is None:
        return not (path in command.arguments and path.text.endswith(".json"))
    return not _DESCRIBES_SOMETHING_ELSE.search(flag)


class ConfigReader:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._values: dict[Source, dict[str, Value]] = {}

    def _root(self, source: Source) -> yaml.Mapping | None:
        if source.name.lower().endswith(".toml"):
            return parse_toml(source)
        roots = self._project.parse_yaml(source)[:1]
        return next((root for root in roots if isinstance(root, yaml.Mapping)), None)

    def top_keys(self, source: Source) -> dict[str, str]:
        """The top-level keys, each mapped to `script` if it looks like a CI job."""
        if not (root := self._root(source)):
            return {}
        keys = {}
        for key, node in root.pairs:
            inner = node.items[::2] if isinstance(node, yaml.Mapping) else ()
            is_job = any(getattr(each, "text", "") in ("script", "extends") for each in inner)
            keys[getattr(key, "text", "")] = "script" if is_job else ""
            if is_job:
                break
        return keys

    def values(self, source: Source) -> dict[str, Value]:
        """The file's values by dotted key. A list or a mapping is a value with no text."""
        if source not in self._values:
            root, budget = self._root(source), Budget("the config's aliases", MAX_SPEC_VALUES)
            self._values[source] = dict(_flatten(root, "", budget)) if root else {}
        return self._values[source]

    def describe(
        self, files: Sequence[Mapping[str, Value]], flags: Mapping[str, Value]
    ) -> list[Config]:
        """The configs among these files, the trainer's own first, with the flags on top."""
        formats = _file_formats() if files else {}
        named = [(_format_of(values, formats), values) for values in files]
        if any(name == "gpt-neox" for name, _ in named):  # it joins all the files that it is given
            named = [("gpt-neox", {k: v for values in files for k, v in values.items()})]
        configs = [_config(name, formats[name], values, flags) for name, values in named if name]
        for config in list(configs):
            path = config.values.get("deepspeed")  # the Hugging Face Trainer's
            if not (path and path.text.endswith(".json")) or len(configs) >= _MOST_CONFIGS:
                continue
            if source := self._project.find(self._project.root / path.text):
                configs += self.describe([self.values(source)], {})[:1]
        return sorted(configs, key=lambda config: config.format == "deepspeed")


def config_in_command(command: Command) -> Config | None:
    """The settings of a trainer that takes them as flags and variables, under names of its own."""
    for name, entry in entries("config_formats").items():
        if "program" in entry and re.search(entry["program"], command.program):
            signs = entry.get("signs", ())
            given = (command.flags.keys(), command.variables.keys())
            if all(any(not keys.isdisjoint(each) for keys in given) for each in signs):
                wanted = {key for keys in entry["keys"].values() for key in keys}
                values = {key: value for key, value in command.variables.items() if key.isupper()}
                values |= _keys(command.flags, entry)
                own = {key: value for key, value in values.items() if key in wanted}
                return _config(name, entry, own, {}) if own else None
    return None


def _flatten(mapping: yaml.Mapping, prefix: str, budget: Budget) -> Iterator[tuple[str, Value]]:
    last: dict[str, tuple[Value, yaml.Node]] = {}
    budget.spend(1 + len(mapping.items), mapping)
    for key, written in mapping.pairs:
        node = (written.target or written) if isinstance(written, yaml.Alias) else written
        if not isinstance(key, yaml.Scalar):
            continue
        name = prefix + key.text
        if key.text == "<<" and isinstance(node, yaml.Mapping):
            yield from ((k, v._replace(editable=False)) for k, v in _flatten(node, prefix, budget))
        elif isinstance(node, yaml.Scalar):
            known = (
                node.text not in ("auto", "???") and "$" not in node.text and "{" not in node.text
            )
            value = Value(name, node.text, node, key, known, node.is_verbatim)
            if node.style or node.text not in _NULL:
                last[name] = value.after(last[name][0] if name in last else None), node
        else:
            value = Value(name, "", node, key, known=not isinstance(node, yaml.Alias))
            last[name] = value.after(last[name][0] if name in last else None), node
    for name, (value, node) in last.items():
        yield name, value
        if isinstance(node, yaml.Mapping) and name.count(".") < MAX_CONFIG_NESTING:
            yield from _flatten(node, f"{name}.", budget)


def _plain(key: str) -> str:
    """A key or a flag in one spelling, since GPT-NeoX and torchtitan take `-` for `_`."""
    return key.lstrip("-").replace("-", "_")


def _keys(values: Mapping[str, Value], entry: Mapping[str, Any]) -> dict[str, Value]:
    """The values by their plain keys, without the prefix below which the format lets them stand."""
    for prefix in entry.get("under", ()):
        values = {key.removeprefix(f"{prefix}."): value for key, value in values.items()}
    return {_plain(key): value for key, value in values.items()}


def _format_of(values: Mapping[str, Value], formats: Mapping[str, Any]) -> str:
    plain = _keys(values, {})
    is_json = bool(values) and next(iter(values.values())).place.source.text.lstrip()[:1] == "{"
    for name, entry in formats.items():
        is_nested = any(prefix in values for prefix in entry.get("under", ()))
        keys = _keys(values, entry) if is_nested else plain
        if all(
            any(key in keys or (is_json and key == "*.json") for key in signs)
            for signs in entry["signs"]
        ):
            return name
    return ""


def _config(
    name: str, entry: Mapping[str, Any], written: Mapping[str, Value], flags: Mapping[str, Value]
) -> Config:
    values = _keys(written, entry)
    if name != "deepspeed":  # a flag beside DeepSpeed's config is the trainer's, and must agree
        wanted = {key for keys in entry["keys"].values() for key in keys} | values.keys()
        values |= {key: value for key, value in _keys(flags, entry).items() if key in wanted}
    settings = {}
    for quantity, keys in entry["keys"].items():
        value = next((_resolved(key, values, entry) for key in keys if key in values), None)
        # -1 and 0 mean "work it out"; a list of devices is left to the trainer too.
        if value and not (value.known and value.text in ("-1", "0", *_NULL)):
            settings[quantity] = value
    _settle_decay(settings)
    _settle_batch(settings)
    first = next(iter(written.values()))
    for quantity in entry.get("elsewhere", ()):
        key = entry["keys"][quantity][0]
        settings.setdefault(quantity, Value(key, "", first.place, known=False))
    defaults = {k: v for k, v in entry.get("defaults", {}).items() if k not in settings}
    trainer, is_a_ceiling = entry.get("trainer", ""), entry.get("micro_batch_is_a_ceiling", False)
    return Config(name, first.place.source, values, trainer, settings, defaults, is_a_ceiling)


def _resolved(key: str, values: Mapping[str, Value], entry: Mapping[str, Any]) -> Value:
    """A key's value, after following references such as `${model.size}` and `${.size}`."""
    value = values[key]
    for _ in range(MAX_CONFIG_NESTING):
        if not (found := _REFERENCE.fullmatch(value.text)):
            break
        parents = key.split(".")[: -len(found[1])] if found[1] else []
        [key] = _keys({".".join([*parents, found[2]]): value}, entry)
        if key not in values:
            break
        value = values[key]
    return value


def with_environment(config: Config, variables: Mapping[str, Value]) -> Config:
    """The config as it is read under these variables: `${TP:2}` is TP's value, or else 2."""
    settings = dict(config.settings)
    for quantity, value in config.settings.items():
        if found := _ENVIRONMENT_DEFAULT.fullmatch(value.text):
            default = value._replace(text=found[3], known=True, editable=False, assumed=True)
            settings[quantity] = variables.get(found[1] or found[2], default)
    return config._replace(settings=settings)


def _settle_batch(settings: dict[str, Value]) -> None:
    """Apply the settings that change what the micro batch or the global batch means."""
    dynamic, samples = settings.pop("dynamic_batch", None), settings.pop("samples_per_prompt", None)
    if dynamic and dynamic.text.lower() != "false":
        settings.pop("micro_batch", None)
        settings.pop("global_batch", None)
    if samples and (prompts := settings.get("global_batch")):
        if all(each.known and re.fullmatch(r"\d{1,9}", each.text) for each in (prompts, samples)):
            name, total = f"{prompts.name} x {samples.name}", int(prompts.text) * int(samples.text)
            settings["global_batch"] = prompts._replace(name=name, text=str(total), editable=False)
        else:
            settings["global_batch"] = prompts._replace(known=False)


def _settle_decay(settings: dict[str, Value]) -> None:
    """Work out `decay_steps`, the step at which the learning rate stops falling."""
    style, length = settings.pop("decay_style", None), settings.pop("decay_length", None)
    start = settings.pop("decay_start", None) or settings.get("warmup_steps")
    if length and start and all(re.fullmatch(r"\d{1,12}", each.text) for each in (start, length)):
        end = str(int(start.text) + int(length.text))
        settings["decay_steps"] = length._replace(text=end, editable=False)
    if style and style.text == "constant":
        settings.pop("decay_steps", None)
