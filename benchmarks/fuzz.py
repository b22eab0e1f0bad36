"""Fuzz one reader with atheris: `python -m benchmarks.fuzz READER -max_total_time=600`.

The readers are spec, ci, shell, kubernetes, github, log and record. Whatever the file holds, each
command must end with an exit status, and print no control code. The corpus starts from the
project's own files. A failing input is kept in the current directory.
"""

import ast
import contextlib
import io
import json
import os
import pkgutil
import random
import re
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import atheris

import matrix

with atheris.instrument_imports(include=["matrix"]):
    for module in pkgutil.walk_packages(matrix.__path__, "matrix."):
        if not module.name.endswith(("__main__", ".tracer")):
            import_module(module.name)
    from matrix.run.runner.record import RECORD_NAME
    from tests.check.readers.shell.generator import Generator
    from tests.check.readers.shell.snippets import KNOWN, UNKNOWN
    from tests.check.readers.test_github import SAMPLES as WORKFLOWS
    from tests.check.readers.test_kubernetes import SAMPLES as MANIFESTS
    from tests.matrices import MEGATRON, sbatch
    from tests.run.runner.local import ANNEAL, PHASE, LocalProject

ROOT = Path(__file__).resolve().parents[1]
COMMANDS = {
    "spec": ["plan input", "render input"],
    "ci": ["validate input --diff", "import input"],
    "shell": ["validate input.sh --diff", "import input.sh"],
    "kubernetes": ["validate input --format github", "import input"],
    "github": ["validate input --format github", "import input"],
    "log": ["diagnose input", "report input"],
    "record": [
        "status run",
        "logs run *",
        "report run",
        "submit spec.yaml --resume run --dry-run",
        "submit spec.yaml --resume run --dry-run --nodes 2 --lr 0.2 --accept-changes",
    ],
}
SEEDS = {
    "spec": [
        "matrix/catalog/data/workloads/*",
        "matrix/catalog/data/starter.yaml",
        "examples/*/*.yaml",
    ],
    "ci": ["tests/check/validator/clean/*", "examples/*.yml", "out/gpt2.yml"],
    "shell": ["templates/bash/*"],
}
# The tests' own snippets reach corners that whole files do not.
SNIPPETS = {
    "spec": ["tests/plan/spec/*.py", "tests/plan/solver/test_[ap]*.py"],
    "ci": [
        "tests/check/readers/gitlab/*.py",
        "tests/check/rules/*.py",
        "tests/check/validator/*.py",
    ],
    "shell": ["tests/check/rules/test_allocation.py", "tests/check/infer/test_command.py"],
    "log": ["tests/run/logs/*.py"],
}
WORDS = (
    *("0", "-1", "1", "3", "1e999", "1e-999", "9" * 30, "0.0", "nan", "auto", "null", "true", '""'),
    *(
        "[]",
        "{}",
        "[[1]]",
        "{a: {}}",
        "*a",
        "&a x",
        "!reference [a]",
        "$A",
        "${A}",
        "$(A)",
        "{{ a }}",
        "${{ matrix.gpus }}",
        '"\\e[2J"',
        "²",
    ),
)
JSON_VALUES = (
    *(None, True, False, [], {}, 1.5, 0, -1, 1, 5, 2**62, 10**400),
    *("", "x", "main", "²", "\x1b[2J", "\0", "\ud800"),
)
CONTROL_CODE = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")


def seeds(reader: str) -> list[bytes]:
    files = [path.read_bytes() for pattern in SEEDS.get(reader, ()) for path in ROOT.glob(pattern)]
    files += map(str.encode, {"kubernetes": MANIFESTS, "github": WORKFLOWS}.get(reader, ()))
    if reader == "shell":
        snippets = [*(text for text, _ in KNOWN), *UNKNOWN]
        scripts = [
            sbatch(text.replace("train ", f"srun torchrun {MEGATRON} ")) for text in snippets
        ]
        files += (text.encode() for text in (*scripts, *(Generator(n).script() for n in range(50))))
    for path in (path for pattern in SNIPPETS.get(reader, ()) for path in ROOT.glob(pattern)):
        texts = [text for node in ast.walk(ast.parse(path.read_bytes())) for text in literals(node)]
        files += (textwrap.dedent(text).encode(errors="replace") for text in texts)
    return files


def literals(node: ast.AST) -> Iterator[str]:
    """A long string, with likely figures in place of its fields."""
    parts = node.values if isinstance(node, ast.JoinedStr) else [node]
    pieces = [part.value if isinstance(part, ast.Constant) else None for part in parts]
    if sum(len(piece) for piece in pieces if isinstance(piece, str)) > 40:
        for figure in ("8", "1.50", "1.50 GiB"):
            yield "".join(piece or figure for piece in pieces)


def mutate(data: bytes, most: int, seed: int) -> bytes:
    """Mostly whole values and lines, so that the input still parses and gets further in."""
    choose = random.Random(seed)
    values = list(re.finditer(rb"[\w.+-]+", data))
    if not values or choose.random() < 0.3:
        return atheris.Mutate(data, most)
    if choose.random() < 0.3:
        lines = data.splitlines(keepends=True)
        lines[choose.randrange(len(lines))] = b"".join(choose.choices(lines, k=choose.randrange(3)))
        return b"".join(lines)[:most]
    target = choose.choice(values)
    word = choose.choice([choose.choice(WORDS).encode(), choose.choice(values)[0]])
    return (data[: target.start()] + word + data[target.end() :])[:most]


def mutate_json(data: bytes, most: int, seed: int) -> bytes:
    """Mostly replace or drop one value of a JSON object, so that the input stays JSON."""
    choose = random.Random(seed)
    objects: list[dict[str, object]] = []
    try:
        root = json.loads(data, object_hook=lambda each: objects.append(each) or each)
    except (ValueError, RecursionError):
        objects.clear()
    if not any(objects) or choose.random() < 0.1:
        return mutate(data, most, seed)
    target = choose.choice([each for each in objects if each])
    key = choose.choice(list(target))
    # A value of another type is refused at once, so most keep theirs.
    alike = [value for value in JSON_VALUES if type(value) is type(target[key])]
    target[key] = choose.choice(alike if alike and choose.random() < 0.9 else JSON_VALUES)
    if choose.random() < 0.05:
        del target[key]
    return json.dumps(root, indent=1).encode()[:most]


def stopped_run() -> Path:
    """Submit two phases here, let the second fail, link them as `run`, and return their record."""
    project = LocalProject(Path.cwd(), None)
    project.define(phases=[PHASE, ANNEAL])
    project.write("quit-at", 5)
    submit = [sys.executable, "-m", "matrix", "submit", "spec.yaml", "--on", "local", "--wait"]
    subprocess.run(submit, env={**os.environ, "XDG_STATE_HOME": str(Path.cwd())}, check=False)
    Path("run").symlink_to(project.submission.directory)
    return project.path() / RECORD_NAME


def check(reader: str, file: Path, data: bytes) -> None:
    file.write_bytes(data)
    for command in COMMANDS[reader]:
        output = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
            matrix.cli.main.run(command.split())
        assert not CONTROL_CODE.search(output.buffer.getvalue()), command


def main() -> None:
    reader, *flags = sys.argv[1:]
    # Instrumented code is several times slower, and a wide layout search takes seconds without.
    flags = [f"-artifact_prefix={Path.cwd()}/", "-max_len=16000", "-timeout=60", *flags]
    os.chdir(tempfile.mkdtemp(prefix="jobmatrix-fuzz-"))
    if reader == "record":
        file, mutator = stopped_run(), mutate_json
        corpus = [file.read_bytes()]
    else:
        file, mutator = Path("input.sh" if reader == "shell" else "input"), mutate
        corpus = seeds(reader)
    Path("corpus").mkdir()
    for index, seed in enumerate(corpus):
        Path("corpus", str(index)).write_bytes(seed)
    atheris.Setup(
        ["fuzz", *flags, "corpus"], lambda data: check(reader, file, data), custom_mutator=mutator
    )
    atheris.Fuzz()


if __name__ == "__main__":
    main()
