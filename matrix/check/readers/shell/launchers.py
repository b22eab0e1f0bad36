"""A command line, taken apart: its launchers and what they ask for, its program and its flags."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from matrix.check.readers.description import Allocation, Value
from matrix.check.readers.shell.text import (
    MAYBE,
    OUTPUT,
    UNSET,
    Piece,
    Text,
    cut,
    doubt_of,
    doubted,
    join,
    shown,
    value_of,
)
from matrix.text.source import Span


class _Launcher(NamedTuple):
    counts: Mapping[str, str]  # the field of Allocation that each option fills
    switches: str = ""  # the options that take no value
    subcommand: str = ""


_SLURM = _Launcher(
    {
        "-N": "nodes",
        "--nodes": "nodes",
        "-n": "ranks",
        "--ntasks": "ranks",
        "--ntasks-per-node": "ranks_per_node",
        "--tasks-per-node": "ranks_per_node",
        "--gres": "gpus_per_node",
        "--gpus-per-node": "gpus_per_node",
        "-G": "gpus",
        "--gpus": "gpus",
        "--gpus-per-task": "gpus_per_rank",
    },
    "-l -u -v -K -k -O -Q -H -s --label --unbuffered --verbose --quiet --exclusive --exact --pty "
    "--overlap --overcommit --oversubscribe --kill-on-bad-exit --no-kill --parsable --hold "
    "--requeue --no-requeue --no-container-mount-home --container-mount-home --container-writable",
)
_TORCHRUN = _Launcher(
    {"--nnodes": "nodes", "--nproc-per-node": "ranks_per_node"},
    "-m --module --standalone --no-python --run-path --use-env",
)
_MPI = _Launcher(
    {"-np": "ranks", "--np": "ranks", "-n": "ranks", "--num-proc": "ranks"}
    | dict.fromkeys(("-N", "-npernode", "--npernode", "-ppn", "--ppn"), "ranks_per_node"),
    "--allow-run-as-root --tag-output --oversubscribe --verbose",
)
_LAUNCHERS = {
    "sbatch": _SLURM._replace(switches=f"{_SLURM.switches} -W --wait"),
    "salloc": _SLURM,
    "srun": _SLURM,
    "bsub": _Launcher({"-nnodes": "nodes"}, "-K -I -x"),
    "qsub": _Launcher({"select": "nodes", "nodes": "nodes", "ngpus": "gpus_per_node"}, "-V -I"),
    "torchrun": _TORCHRUN,
    "tune": _TORCHRUN._replace(subcommand="run"),
    "colossalai": _TORCHRUN._replace(subcommand="run"),
    "composer": _Launcher(
        {"-n": "ranks_per_node", "--nproc": "ranks_per_node", "--world-size": "ranks"}
    ),
    "deepspeed": _Launcher(
        {"--num-nodes": "nodes", "--num-gpus": "ranks_per_node"},
        "--module --no-python --no-local-rank --no-ssh --no-ssh-check --force-multi",
    ),
    "accelerate": _Launcher(
        {"--num-machines": "nodes", "--num-processes": "ranks"},
        "-m --module --no-python --multi-gpu --cpu --use-deepspeed --use-fsdp --same-network",
        "launch",
    ),
    "mpirun": _MPI,
    "horovodrun": _MPI,
}
_OTHER_NAMES = {
    **dict.fromkeys(
        ("torch.distributed.run", "torch.distributed.launch", "ft_launcher"), "torchrun"
    ),
    "accelerate.commands.launch": "accelerate",
    "deepspeed.launcher.runner": "deepspeed",
    "mpiexec": "mpirun",
    "ds": "deepspeed",
}
_TWO_VALUES = ("-mca", "--mca", "-genv", "-env")
# These start another program. Their own options are passed over.
WRAPPERS = frozenset(
    """
    env time nohup exec command sudo nice timeout stdbuf setsid numactl taskset nsys ncu uv poetry
    pixi conda mamba micromamba docker podman singularity apptainer enroot shifter jsrun
    """.split()  # noqa: SIM905 - a list would take a line a word
)
SHELLS = ("bash", "sh", "zsh", "dash")
SCRIPT_SUFFIXES = (".sh", ".bash", ".sbatch", ".slurm", ".sub", ".pbs")
_PYTHON = re.compile(r"python[\d.]*")
_FLAG = re.compile(r"--?[A-Za-z][\w.-]*(?==|$)")
_OVERRIDE = re.compile(r"\+{0,2}([A-Za-z_][\w./@-]*)=")  # Hydra's `trainer.devices=8`
_NUMBER = re.compile(r"[-+]?[\d._]+([eE][-+]?\d+)?")
_VARIABLE = re.compile(r"[A-Za-z_]\w*=")
# Slurm writes `gpu:a100:8`. A range, `1:4` or `2-4`, is settled at run time unless its ends agree.
_COUNT = re.compile(r"(?:.*\bgpu:)?(?:[a-zA-Z][\w.-]*:)?(\d+)(?:[:-]\1|,[a-z].*)?")


@dataclass(slots=True)
class CommandLine:
    allocations: list[Allocation] = field(default_factory=list)
    environment: list[Text] = field(default_factory=list)  # `env A=1`, `docker run -e A`
    is_isolated: bool = False  # it gets only that environment
    words: Sequence[Text] = ()  # the program, and its arguments
    is_python: bool = False
    code: Text | None = None  # of `sbatch --wrap`


def program_name(word: Text) -> str:
    return shown(word).rpartition("/")[2]


def starts_program(word: Text) -> bool:
    name = program_name(word)
    if word[0].text.startswith("-") or "=" in name:
        return False
    is_file = name.endswith((".py", *SCRIPT_SUFFIXES)) and ":" not in shown(word)
    return is_file or name in _LAUNCHERS or name in SHELLS or bool(_PYTHON.fullmatch(name))


def _next_program(words: Sequence[Text], start: int) -> int | None:
    return next((n for n in range(start, len(words)) if starts_program(words[n])), None)


def _is_unknown(word: Text) -> bool:
    return all(piece.doubt > MAYBE for piece in word)


def take_apart(words: Sequence[Text], outer: Sequence[Allocation] = ()) -> CommandLine:
    found, at = CommandLine(list(outer)), 0
    while at < len(words):
        name = _OTHER_NAMES.get(name := program_name(words[at]), name)
        following = shown(words[at + 1]) if at + 1 < len(words) else ""
        if (launcher := _LAUNCHERS.get(name)) and (
            launcher.subcommand in ("", following) or found.is_python
        ):
            place, found.is_python = words[at][0].place, False
            at += 2 if launcher.subcommand and following == launcher.subcommand else 1
            options, at, is_partial = read_options(name, words, at, found)
            if name == "sbatch":  # a job of its own
                found.allocations.clear()
            found.allocations.append(allocation(name, options, place, is_partial))
            found.is_python = "-m" in options or "--module" in options
        elif _PYTHON.fullmatch(name) or (following == "-m" and _is_unknown(words[at])):
            found.is_python, at = True, at + 1
            while at < len(words) and (option := shown(words[at])).startswith("-"):
                at = len(words) if option in ("-c", "-") else at + 1 + (option in ("-W", "-X"))
                if option.endswith("m"):
                    break
        elif found.is_python or not (name in WRAPPERS or _is_unknown(words[at])):
            break
        elif name in WRAPPERS:
            at = _pass_wrapper(found, words, at)
        elif (inner := _next_program(words[: at + 40], at + 1)) is None:
            break
        else:  # `$LAUNCHER --nnodes 2 train.py`
            options, _, _ = read_options("torchrun", words[:inner], at + 1)
            if options.keys() & _TORCHRUN.counts.keys():
                found.allocations.append(allocation("torchrun", options, words[at][0].place))
            elif not re.search("python|^.py$", name, re.IGNORECASE):
                found.allocations.append(allocation("", {}, words[at][0].place, is_partial=True))
            at = inner
    found.words = words[at:]
    return found


def _pass_wrapper(found: CommandLine, words: Sequence[Text], at: int) -> int:
    name, texts = program_name(words[at]), [shown(word) for word in words[at:]]
    inner = _next_program(words, at + 1)
    if inner and texts[inner - at - 1] in ("-n", "--name"):  # `conda run -n deepspeed`
        inner = _next_program(words, inner + 1)
    if name in ("env", "time", "nohup", "exec", "setsid") and not "".join(texts[1:2]).startswith(
        "-"
    ):
        inner = at + next(
            (n for n, t in enumerate(texts) if n and not _VARIABLE.match(t)), len(texts)
        )
    if inner is None or {"install", "create", "add", "-v"} & set(texts[1:2]):
        return len(words)
    is_container = name in ("docker", "podman")
    found.is_isolated |= is_container
    for index in range(1, inner - at):
        if texts[index].startswith("--env="):
            found.environment.append(cut(words[at + index], len("--env=")))
        elif texts[index - 1] in ("-e", "--env") or (
            name == "env" and _VARIABLE.match(texts[index])
        ):
            found.environment.append(words[at + index])
    return inner


def read_options(
    launcher: str, words: Sequence[Text], at: int = 0, call: CommandLine | None = None
) -> tuple[dict[str, Value], int, bool]:
    """A launcher's options, where they end, and whether an unknown word may hold more."""
    options: dict[str, Value] = {}
    counts, switches = _LAUNCHERS[launcher].counts, _LAUNCHERS[launcher].switches.split()
    is_partial = False
    while at < len(words):
        word, text = words[at], shown(words[at])
        if text == "--":
            return options, at + 1, is_partial
        if not text.startswith(("-", "select=")):
            later = _next_program(words[: at + 40], at + 1)
            following = shown(words[at + 1]).replace("_", "-") if at + 1 < len(words) else ""
            may_be_options = following in counts or (later is not None and following != "-m")
            if not (_is_unknown(word) and may_be_options):
                break
            is_partial, at = True, at + 1
            continue
        at += 1
        spelled, equals, _ = text.partition("=")
        name = spelled.replace("_", "-")
        if re.match(r"-[NnG][\d$]", text):
            name, spelled, value = text[:2], text[:2], cut(word, 2)
        elif equals:
            value = cut(word, len(spelled) + 1)
        elif (
            name in switches
            or at == len(words)
            or shown(words[at]).startswith("-")
            or (starts_program(words[at]) and not re.search("name|launcher|^-J|backend", name))
        ):
            value = cut(word, len(text))
        else:
            value, at = words[at], at + 1 + (name in _TWO_VALUES)
        if word[0].doubt == MAYBE:
            value = doubted(value, MAYBE)
        options[name] = value_of(value, spelled, joined=bool(equals)).after(options.pop(name, None))
        if call and name == "--wrap":
            call.code = value
        elif call and name == "--export":
            listed = [cut(value, *item.span()) for item in re.finditer(r"[^,]+", shown(value))]
            call.is_isolated |= "ALL" not in map(shown, listed)
            call.environment += listed
        elif launcher == "qsub":  # `-l select=2:ngpus=4`
            resources = word if name == "select" else value
            for each in re.finditer(r"(\w+)=([^:,]+)", shown(resources)[:200]):
                options[each[1]] = value_of(cut(resources, *each.span(2)), each[1])
    return options, min(at, len(words)), is_partial


def allocation(
    launcher: str, options: Mapping[str, Value], place: Span, is_partial: bool = False
) -> Allocation:
    counts: dict[str, Value] = {}
    known_options = _LAUNCHERS[launcher].counts if launcher else {}
    for name, value in options.items():
        if name in known_options and (name != "--gres" or "gpu" in value.text or not value.known):
            count = _count(value)
            counts[known_options[name]] = count.after(counts.get(known_options[name]))
    if launcher == "deepspeed":
        hosts = options.get("--include") or options.get("-i")
        if hosts and hosts.known and re.fullmatch(r"[\w.-]+:\d+(,\d+)*", hosts.text):
            counts["nodes"] = hosts._replace(text="1", editable=False)
            gpus = str(hosts.text.count(",") + 1)
            counts["ranks_per_node"] = hosts._replace(text=gpus, editable=False)
        elif hosts := hosts or options.get("--hostfile") or options.get("-H"):
            counts.setdefault("nodes", hosts._replace(known=False))
    mapping = options.get("--map-by") or options.get("-map-by")
    if mapping and (per_node := re.match(r"ppr:(\d+):node", mapping.text)):
        counts["ranks_per_node"] = mapping._replace(text=per_node[1], editable=False)
    if is_partial and launcher not in ("sbatch", "srun"):
        for name in ("nodes", "ranks_per_node"):
            counts.setdefault(name, Value(launcher or place.written, "$(...)", place, known=False))
    sizes = (counts.get(name) for name in Allocation._fields[1:7])
    return Allocation._make((launcher, *sizes, options, place, is_partial))


def _count(value: Value) -> Value:
    if value.replaces:
        value = value._replace(replaces=_count(value.replaces))
    if not value.known or value.text.isdigit():
        return value
    found = _COUNT.fullmatch(value.text[:100])
    return value._replace(text=found[1] if found else value.text, known=bool(found), editable=False)


def read_flags(words: Sequence[Text]) -> tuple[dict[str, Value], list[Value], bool]:
    """A program's flags, of which the last wins; its other words; and whether there may be more."""
    flags: dict[str, Value] = {}
    arguments: list[Value] = []
    texts = [shown(word) for word in words]
    at, is_partial = 0, False
    while at < len(words):
        word, text = words[at], texts[at]
        at += 1
        if flag := _FLAG.match(text):
            name, joined = flag[0], flag.end() < len(text)
        elif override := _OVERRIDE.match(text):
            name, joined = override[1], True
        else:
            arguments.append(value_of(word, text))
            is_open = (
                _is_unknown(word) and doubt_of(word) >= UNSET and text.strip("${}") not in "@*"
            )
            is_partial |= is_open or (text[:1] == "-" and doubt_of(word) > MAYBE)
            if is_open and doubt_of(word) == OUTPUT:  # it may give any of them again
                flags = {
                    n: v._replace(text=text, known=False, editable=False) for n, v in flags.items()
                }
            continue
        if joined:
            value = cut(word, text.index("=") + 1)
        elif at < len(words) and not _FLAG.match(texts[at]):
            start, at = at, at + 1
            while at < len(words) and _NUMBER.fullmatch(texts[at]) and words[at][0].doubt < MAYBE:
                at += 1  # `--rampup-batch-size 16 16 1000`
            value = (
                words[start]
                if at == start + 1
                else join(list(words[start:at]), Piece(" ", word[0].place))
            )
        else:
            value = (Piece("", word[0].place),)
        if word[0].doubt == MAYBE:
            value = doubted(value, MAYBE)
        given = value_of(value, name, joined=joined)
        flags[name] = given.after(flags[name]) if name in flags else given
    return flags, arguments, is_partial


def slurm_variables(asked: Allocation) -> dict[str, Value]:
    """What Slurm tells a job or a step about its own size."""
    nodes, ranks, per_node = asked.nodes, asked.ranks, asked.ranks_per_node
    if nodes and per_node and not ranks and nodes.known and per_node.known:
        ranks = _derived(int(nodes.text[:9]) * int(per_node.text[:9]), nodes, per_node)
    if (
        ranks
        and per_node
        and not nodes
        and ranks.known
        and per_node.known
        and int(per_node.text[:9])
    ):
        nodes = _derived(-(-int(ranks.text[:9]) // int(per_node.text[:9])), ranks, per_node)
    options = asked.flags
    variables = {
        **dict.fromkeys(("SLURM_NNODES", "SLURM_JOB_NUM_NODES"), nodes),
        **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), ranks),
        "SLURM_NTASKS_PER_NODE": per_node,
        "SLURM_GPUS_ON_NODE": asked.gpus_per_node,
        "SLURM_GPUS_PER_NODE": options.get("--gpus-per-node"),
        "SLURM_GPUS_PER_TASK": options.get("--gpus-per-task"),
        "SLURM_GPUS": options.get("--gpus") or options.get("-G"),
        "SLURM_CPUS_PER_TASK": options.get("--cpus-per-task") or options.get("-c"),
        "SLURM_JOB_NAME": options.get("--job-name") or options.get("-J"),
    }
    if asked.launcher == "srun":  # a step may be smaller than its job
        del variables["SLURM_JOB_NUM_NODES"]
    return {name: value for name, value in variables.items() if value}


def _derived(count: int, one: Value, other: Value) -> Value:
    assumed, swept = one.assumed or other.assumed, one.swept or other.swept
    return other._replace(text=str(count), editable=False, assumed=assumed, swept=swept)
