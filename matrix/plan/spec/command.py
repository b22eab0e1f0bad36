"""Read a command of the spec, and merge a phase's `args` into it.

A command is a shell line, in which variables are expanded, or a list of words, which are passed on
as they are.
"""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from matrix.plan.spec.fields import Field
from matrix.plan.spec.types import Launch
from matrix.plan.spec.values import read_distinct
from matrix.text.wording import quoted
from matrix.trainers.options import option_name

_PROTECTED = r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|\$\((?:[^()]|\([^()]*\))*\)"""
_PROTECTED_OR_COMMENT = re.compile(rf"{_PROTECTED}|(?<!\S)#[^\n]*", re.DOTALL)
_WORD = re.compile(rf"(?:{_PROTECTED}|\S)+", re.DOTALL)
_OPERATOR = re.compile(r"[;&|<>()]+")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=", re.ASCII)
# `--data-path`, `-v`, or an override in Hydra's way, as `train.seed=`. A negative number is none.
_FLAG = re.compile(r"--?[A-Za-z][\w.-]*(?=[='\"]|$)|\+*[a-z_]\w*(\.\w+)*(?==)", re.ASCII)
_VARIABLE = re.compile(r"\$\{?(\w+)\}?", re.ASCII)


def check_visible(line: Field) -> None:
    """Refuse invisible characters, since a shell line is written where nothing can be escaped."""
    if strange := [c for c in line.spelling or "" if not c.isprintable() and c not in "\n\t"]:
        line.error(f"this shell line holds the invisible character {strange[0]!a}", "delete it")


def read_command(command: Field) -> tuple[str, ...]:
    """The words of a command that starts a program, split but not expanded."""
    words = _read_words(command)
    if words in ((), ("-m",)):
        command.error("command names no program", "write it as: train.py --data /data")
    elif _ASSIGNMENT.match(words[0]):
        command.error("command starts with a variable", "set it under variables")
    return words


def _read_words(field: Field) -> tuple[str, ...]:
    if field.spelling is None:
        return field.texts()
    check_visible(field)
    if operator := _OPERATOR.search(_PROTECTED_OR_COMMENT.sub(" ", field.spelling)):
        message = f"{field.key} must be one command, which flags can follow, but has {operator[0]}"
        field.error(message, "move the other commands to launch.setup, or into a script")
    try:
        return tuple(shlex.split(_without_comments(field.spelling)))
    except ValueError:
        field.error(f"{field.key} ends inside a quote or an escape", "close it")
        return field.texts()


def _without_comments(line: str) -> str:
    line = _PROTECTED_OR_COMMENT.sub(lambda found: "" if found[0][0] == "#" else found[0], line)
    return line.replace("\\\n", "")


def is_args_sweep(field: Field) -> bool:
    """Whether a list holds alternatives rather than words: all its entries start with one flag."""
    if any(entry.elements for entry in field.elements):
        return True
    flags = {_flag_name(text.partition(" ")[0]) for text in field.texts()}
    return len(field.elements) > 1 and len(flags) == 1 and None not in flags


def read_args(field: Field) -> tuple[str, ...]:
    """A phase's `args` as one shell line, or as one for each value of a sweep."""
    if is_args_sweep(field):
        return read_distinct(field, _read_args_line)
    return (_read_args_line(field),) if field else ()


def _read_args_line(field: Field) -> str:
    words = _read_words(field)
    if field.spelling is not None:
        return " ".join(_WORD.findall(_without_comments(field.spelling)))
    for entry in field.elements:
        if re.match(r"--?[A-Za-z][\w.-]*\s", entry.spelling or ""):
            message = f"in a list of words, {quoted(entry.spelling)} would be passed as one word"
            hint = "write args as one line; to sweep it, start every entry with the same flag"
            entry.error(message, hint)
    return shlex.join(words)


def with_args(launch: Launch, args: str, variables: Mapping[str, str]) -> Launch:
    """The launch with `args` after its command, in place of the same flags and their values.

    Raises ValueError, with a message and a hint, if it is unclear where such a flag's values end.
    """
    command = launch.command or ()
    line = _without_comments(command) if isinstance(command, str) else shlex.join(command)
    typed, added = _WORD.findall(line), _WORD.findall(args)
    # A switch replaces nothing: what follows it in the command may be a positional argument.
    replaced = {_flag_name(group[0]) for group in _groups(added, variables) if _has_value(group)}
    program = 2 if typed[:1] == ["-m"] else 1
    kept = typed[:program]
    for group in _groups(typed[program:], variables):
        if _flag_name(group[0]) not in replaced - {None}:
            kept += group
        elif unknown := [word for word in group[2:] if _value_of(word, variables) is None]:
            message = f"args replaces {group[0]}, but {unknown[0]} may or may not be a value of it"
            raise ValueError(message, "put it in double quotes if it is, or else before that flag")
    merged = " ".join((*kept, *added))
    return replace(launch, command=merged, words=tuple(shlex.split(merged)))


def _groups(words: Sequence[str], variables: Mapping[str, str]) -> Iterator[list[str]]:
    """Split words into groups: each flag with the values that follow it."""
    group: list[str] = []
    for word in words:
        is_flag = _flag_name(_value_of(word, variables) or "") is not None
        if group and (is_flag or "=" in group[0]):
            yield group
            group = []
        group.append(word)
    if group:
        yield group


def _value_of(word: str, variables: Mapping[str, str]) -> str | None:
    """The word itself; for an unquoted variable, its value's first word if the spec gives one."""
    if not (found := _VARIABLE.fullmatch(word)):
        return word
    return variables[found[1]].strip().partition(" ")[0] if found[1] in variables else None


def _flag_name(word: str) -> str | None:
    found = _FLAG.match(word.lstrip("'\""))
    return option_name(found[0]) if found else None


def _has_value(group: Sequence[str]) -> bool:
    return len(group) > 1 or "=" in group[0]
