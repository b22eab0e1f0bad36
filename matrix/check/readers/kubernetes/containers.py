"""Follow a container's command with the shell reader, in the environment that its pod gets."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from matrix.check.readers.description import Allocation, Command, Value
from matrix.check.readers.fields import Field, substitute, unknown
from matrix.check.readers.kubernetes.templates import CONDITIONAL, EXPRESSION
from matrix.check.readers.kubernetes.workloads import INDEX, Role, Workload
from matrix.check.readers.project import Project
from matrix.check.readers.shell import launchers
from matrix.check.readers.shell.commands import Shell
from matrix.check.readers.shell.files import Files
from matrix.check.readers.shell.scripts import Evaluation, evaluated
from matrix.check.readers.shell.state import State
from matrix.check.readers.shell.text import MAYBE, UNKNOWN, Piece, Text, doubted, shown, value_of
from matrix.text.limits import MAX_SHELL_STEPS_IN_ALL
from matrix.text.source import Budget, Span

_REFERENCE = re.compile(r"\$\$|\$\(([A-Za-z_][\w.-]*)\)")  # Kubernetes' own `$(NAME)`
_UNEXPANDED = re.compile(r"\$\{[^{}]*\}|\$\(?\w+\)?")  # outside a shell, it is left for envsubst
_BLANK = re.compile(r"(?<![^= /])<[A-Za-z][\w -]{0,60}\w>")  # `--data <your bucket>`
_RUNS_CODE = re.compile(r"-[a-z]*c[a-z]*")


class ContainerReader:
    def __init__(self, project: Project, objects: Sequence[Field]) -> None:
        # A pod's paths lie in its image, so no folder of the project is searched.
        self._files = Files(project, ())
        self._steps = Budget("the containers' scripts", MAX_SHELL_STEPS_IN_ALL, "steps")
        self._config_maps = {
            each["metadata"]["name"].text: each["data"].entries
            for each in objects
            if each["kind"].text == "ConfigMap"
        }

    def read(self, workload: Workload, role: Role) -> tuple[dict[str, Value], Evaluation]:
        """Fill in the role's commands. Return its variables, and what its shell found."""
        container, self._files.budget.spent = role.container, 0
        # A Secret is taken to hold no training setting.
        maps = [each["configMapRef"]["name"].text for each in container["envFrom"].items]
        sees_environment = workload.is_whole and self._config_maps.keys() >= set(filter(None, maps))
        state = State(role.provided, (), arguments=(), files=self._mounted_files(role))
        # The image may set any variable, so a script's defaults are not sure.
        shell = Shell(state, False, self._files)
        shell.place = container.key
        environment = self._environment(shell, role)
        variables = {
            name: value_of(text, name, state.variables[name].key)
            for name, text in environment.items()
        }
        written = [*container["command"].items, *container["args"].items]
        role.script = " ".join(word.text for word in written)
        words = _words(shell, written, environment | _provided_texts(role))
        if words and not container["command"] and shown(words[0]).startswith("-"):
            words.insert(0, unknown("$ENTRYPOINT", container["args"].key))
        shell.place = written[0].place if written else container.key
        found = evaluated(shell, lambda: shell.external(words) if words else None)
        self._steps.spend(self._files.budget.spent + len(environment) + len(words), shell.place)
        may_lack_words = not workload.is_whole and workload.kind != "TrainJob"
        for command in found.commands:
            command.partial |= may_lack_words
            command.allocations = [
                _with_torchrun_variables(each, command, role, sees_environment)
                for each in command.allocations
            ]
        role.commands = found.commands
        starts = Counter(command.program for command in shell.commands)
        role.started_twice = {program for program, times in starts.items() if times > 1}
        return variables, found

    def _environment(self, shell: Shell, role: Role) -> dict[str, Text]:
        """Export `envFrom` and `env`, in that order. The controller's variables replace them."""
        environment: dict[str, Text] = {}

        def export(name: str, text: Text, key: Span) -> None:
            if name and name not in role.provided:
                shell.pay_for(text)
                shell.assign(name, text, key, export=True)
                environment[name] = shell.state.variables[name].items[0]

        for source in role.container["envFrom"].items:
            data = self._config_maps.get(source["configMapRef"]["name"].text, {})
            for key, written in data.items():
                export(source["prefix"].text + key, _as_word(_text_of(written)), written.key)
        for item in role.container["env"].items:
            name, source = item["name"], item["valueFrom"]
            reference = source["configMapKeyRef"]
            stored = self._config_maps.get(reference["name"].text, {}).get(reference["key"].text)
            if stored:
                text = _as_word(_text_of(stored))
            elif source:
                is_index = "job-completion-index" in source["fieldRef"]["fieldPath"].text
                text = (Piece(f"${INDEX if is_index else name.text}", source.key, UNKNOWN),)
            else:
                text = _as_word(_expanded(shell, _text_of(item["value"]), environment))
            export(name.text, text, name.place)
        return environment

    def _mounted_files(self, role: Role) -> dict[str, Text]:
        """The scripts and configs that ConfigMaps of the same file put in the container."""
        volumes = {each["name"].text: each["configMap"] for each in role.pod["volumes"].items}
        files = {}
        for mount in role.container["volumeMounts"].items:
            if not (volume := volumes.get(mount["name"].text)):
                continue
            paths = {each["key"].text: each["path"].text for each in volume["items"].items}
            for key, written in self._config_maps.get(volume["name"].text, {}).items():
                self._steps.spend(1 + len(written.text) // 8, mount.key)
                name, only = paths.get(key, key), mount["subPath"].text
                if only in ("", name):
                    path = PurePosixPath(mount["mountPath"].text, "" if only else name)
                    files[str(path)] = _as_code(written, _text_of(written))
        return files


def _provided_texts(role: Role) -> dict[str, Text]:
    return {
        name: (Piece(value.text, value.place, variable=value),)
        if value.known
        else (Piece(value.text, value.place, UNKNOWN),)
        for name, value in role.provided.items()
    }


def _as_unknown(found: re.Match[str], place: Span) -> Text:
    return unknown(found[0], place)


def _text_of(written: Field) -> Text:
    """A field's text, in which a template's expressions and blanks are unknown."""
    text = substitute(substitute(written.shell_text, EXPRESSION, _as_unknown), _BLANK, _as_unknown)
    return doubted(text, MAYBE) if _is_conditional(written) else text


def _is_conditional(written: Field) -> bool:
    return written.scalar is not None and written.scalar.tag == CONDITIONAL


def _as_word(text: Text) -> Text:
    """Text that no shell expands."""
    return substitute(text, _UNEXPANDED, _as_unknown)


def _as_code(written: Field, text: Text) -> Text:
    """A field as shell code, which is unknown if a template's conditions choose its lines."""
    return unknown("$SCRIPT", written.place) if _is_conditional(written) else text


def _expanded(shell: Shell, text: Text, environment: Mapping[str, Text]) -> Text:
    """Expand as the kubelet does: `$$` becomes `$`, and `$(NAME)` its value if NAME is set."""

    def replace(found: re.Match[str], place: Span) -> Text | None:
        new = environment.get(found[1]) if found[1] else (Piece("$", place),)
        shell.budget.spend(1 + len(new or ()), place)
        return new

    return substitute(text, _REFERENCE, replace)


def _words(shell: Shell, written: Sequence[Field], environment: Mapping[str, Text]) -> list[Text]:
    words: list[Text] = []
    has_shell = False
    for word in written:
        text = _expanded(shell, _text_of(word), environment)
        if has_shell and _RUNS_CODE.fullmatch(shown(words[-1])):
            words.append(_as_code(word, text))
            has_shell = False
        else:
            words.append(_as_word(text))
            has_shell |= launchers.program_name(words[-1]) in launchers.SHELLS
    return words


def _with_torchrun_variables(
    asked: Allocation, command: Command, role: Role, sees_environment: bool
) -> Allocation:
    """Fill in the options that torchrun takes from variables, such as PET_NNODES."""
    if asked.launcher != "torchrun" or asked.place is None:
        return asked
    defaults = {
        "--" + name.removeprefix("PET_").lower().replace("_", "-"): value
        for name, value in {**role.provided, **command.variables}.items()
        if name.startswith("PET_")
    }
    # A word that is not known may hold an option, which would beat the variable.
    options = dict(asked.flags) if asked.partial else defaults | dict(asked.flags)
    is_partial = asked.partial or not sees_environment
    asked = launchers.allocation("torchrun", options, asked.place, is_partial)
    one = Value("torchrun's default --nproc-per-node", "1", command.place)
    return asked._replace(ranks_per_node=asked.ranks_per_node or one)
