"""How a job trains: its precision, sharding, optimizer and the like, and where each is chosen."""

import re
from collections.abc import Container, Iterator
from dataclasses import replace

from matrix.catalog.trainers import Setting, Trainer
from matrix.check.infer import vocabulary as names
from matrix.check.infer.invocation import Invocation
from matrix.check.infer.names import generated_parts, short_name
from matrix.check.readers.description import Value
from matrix.core.layout import CHOICES, Training
from matrix.core.precision import PRECISIONS, number_format

_FORMATS = {"bfloat16": "bf16", "float16": "fp16", "float32": "fp32"}
_FORMAT_WORDS = (*names.FORMAT_NAMES, *names.FORMAT_SWITCHES)
_OFF = ("false", "0", "no", "off", "auto")
_ZERO_STAGES = {"0": "ddp", "1": "zero1", "2": "zero2", "3": "zero3"}
_CHOICE_IN_NAME = re.compile(
    r"(?<![a-z0-9])(?:(zero[123]|ddp)|recompute-(none|selective|full))(?![a-z0-9])"
)


def read_choices(command: Invocation, trainer: Trainer) -> dict[str, dict[str, Value | None]]:
    """Read the job's precision, sharding and the like. A choice in its name has no place."""
    choices: dict[str, dict[str, Value | None]] = {}
    for setting in trainer.settings:
        if setting.holds in CHOICES and (
            found := _chosen_by(command, setting, CHOICES[setting.holds])
        ):
            choices[setting.holds] = found
    if command.config or (not command.is_generated and command.first(_FORMAT_WORDS)):
        offered = (*trainer.choices("precision"), *CHOICES["precision"])
        for name, value in _number_formats(command):
            asked = map(number_format, choices.get("precision", ()))
            is_new = name not in asked and not (
                name == "fp8" and "mxfp8" in choices.get("precision", ())
            )
            if is_new and (fitting := [c for c in offered if number_format(c) == name]):
                choices.setdefault("precision", {})[fitting[0]] = value
    stage = command.first(names.ZERO_STAGE) or command.config.get("zero_optimization.stage")
    if stage and stage.text in _ZERO_STAGES and not command.is_generated:
        choices.setdefault("sharding", {_ZERO_STAGES[stage.text]: stage})
    optimizer = command.config.get("optimizer.type")
    if optimizer and optimizer.text.lower() in CHOICES["optimizer"]:
        choices.setdefault("optimizer", {optimizer.text.lower(): optimizer})
    for key, choice in choices_in_name(command).items():
        choices.setdefault(key, {choice: None})
    return choices


def with_storage(training: Training, command: Invocation, trainer: Trainer) -> Training:
    """Add the job's gradients in bf16 and weights in fp8, where they take effect."""

    def asks_for(key: str, choice: str) -> bool:
        setting = trainer.setting(key)
        return setting is not None and choice in _chosen_by(command, setting, (choice,))

    precision = PRECISIONS[training.precision]
    if precision.has_bf16_weights and asks_for("grad_precision", "bf16"):
        training = replace(training, grad_precision="bf16")
    if precision.is_fp8 and training.is_sharded and asks_for("fp8_params", "true"):
        training = replace(training, fp8_params=True)
    return training


def choices_in_name(command: Invocation) -> dict[str, str]:
    name = (generated_parts(command) or ("", short_name(command)))[1].lower()
    return {
        "sharding" if sharding else "recompute": sharding or recompute
        for sharding, recompute in _CHOICE_IN_NAME.findall(name)
    }


def _chosen_by(
    command: Invocation, setting: Setting, choices: Container[str]
) -> dict[str, Value | None]:
    if value := command.first((*names.variables_of(setting), setting.flag or "")):
        spelled = (choice for choice, word in setting.values.items() if word == value.text)
        if (choice := next(spelled, value.text)) in choices:
            return {choice: value}
    chosen: dict[str, Value | None] = {}
    for choice, words in setting.switches.items() if command.flags else ():
        flag, _, rest = " ".join(words).replace("=", " ").partition(" ")
        if switch := command.get(flag):
            wanted = rest.partition(" ")[0]
            takes_a_word = wanted not in ("", "true") and wanted[0] != "-"
            if switch.text == wanted if takes_a_word else _is_on(switch):
                chosen[choice] = switch
    return chosen


def _is_on(switch: Value) -> bool:
    is_bare_flag = switch.name.startswith("-") and not switch.joined and switch.key is None
    if not switch.known:  # `--fp16 $EXTRA_ARGS`
        return is_bare_flag and switch.text.endswith(("ARGS", "ARGS}", "@"))
    return switch.text.lower() not in _OFF and bool(switch.text or is_bare_flag)


def _number_formats(command: Invocation) -> Iterator[tuple[str, Value]]:
    for name in names.FORMAT_NAMES:
        if value := command.get(name):
            text = value.text.lower().removesuffix("-mixed")
            yield _FORMATS.get(text, number_format(text)), value
    for name in names.FORMAT_SWITCHES:
        if (switch := command.get(name)) and _is_on(switch):
            yield name.lower().lstrip("-").removesuffix("-format"), switch
    for name in ("fp16", "bf16", "bfloat16"):
        if (switch := command.config.get(f"{name}.enabled")) and _is_on(switch):
            yield _FORMATS.get(name, name), switch
