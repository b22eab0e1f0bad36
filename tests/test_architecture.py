"""The structure that docs/architecture.md describes."""

import ast
import re
from functools import cache
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path

import pytest

from matrix.check.infer.matrix import infer_matrix
from matrix.check.infer.settings import Options
from matrix.check.readers.formats import read_document
from matrix.text.source import Source

ROOT = Path(__file__).parent.parent
DOCS = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
# Each part may import only those before it. The catalog is data in the core's terms, and a Setup
# is made of its entries, so the core has a half on either side of it.
ORDER = """
    text core.batch core.precision core.layout catalog core trainers
    plan.estimate plan.spec plan.measurements plan.solver plan.tuning
    run.runner run.launch run.logs run.tuning
    check.readers check.infer trainers.checks run.targets check.launch api
    check.rules check.validator check.importer
    plan run check cli __init__ __main__
""".split()  # noqa: SIM905
MODULES = {
    ".".join(path.relative_to(ROOT / "matrix").with_suffix("").parts): path
    for path in sorted((ROOT / "matrix").rglob("*.py"))
}
SIDE_EFFECTS = {"print", "exit", "write_text", "write_bytes", "unlink", "mkdir"}
# Each of these takes long to import, and only some runs of a command need it.
HEAVY = {
    "filelock",
    "hashlib",
    "jinja2",
    "jsonschema",
    "matplotlib",
    "pathspec",
    "rich",
    "ruamel",
    "torch",
    "transformers",
}
LATE_IMPORTS = {
    "__main__": ("cli.main", "text.yaml"),  # so that Ctrl-C while they load is caught
    "api": ("plan.tuning.jobs",),  # which only --candidates needs
    "cli.selection": ("plan.tuning.jobs",),
    "run.targets.generated": ("check.readers.formats",),  # which only a stale file needs
    "run.targets.gitlab": ("run.targets.templates",),  # Jinja, which `plan` does without
    "run.targets.own_shell": ("check.readers.shell.scripts",),  # most specs have no shell to follow
    "check.validator.validate": ("api", "plan.spec.load"),  # the solver, which only --spec needs
    "plan.estimate.traced": ("plan.estimate.tracer",),  # PyTorch
}


@cache
def tree(module):
    return ast.parse(MODULES[module].read_bytes())


def nodes(root, *kinds):
    return [node for node in ast.walk(root) if isinstance(node, kinds)]


def imports(root):
    """Dotted names, down to what is imported from a module."""
    for node in nodes(root, ast.Import, ast.ImportFrom):
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        yield from (prefix + alias.name for alias in node.names)


@cache
def own_imports(module):
    names = (name for name in imports(tree(module)) if name.startswith("matrix."))
    return {name.removeprefix("matrix.") for name in names} - {"__version__"}


def part_of(name):
    words = name.split(".")
    return ".".join(words[:2]) if ".".join(words[:2]) in ORDER else words[0]


def rules_of(kind):
    modules = (name for name in MODULES if name.startswith("check.rules.") and "__" not in name)
    return {m for m in modules if getattr(import_module(f"matrix.{m}"), "INPUT", None) == kind}


@pytest.mark.parametrize("part", sorted({part_of(module) for module in MODULES}))
def test_imports_point_one_way(part):
    used = {part_of(name) for m in MODULES if part_of(m) == part for name in own_imports(m)}
    assert used <= set(ORDER[: ORDER.index(part) + 1])


def test_the_docs_name_the_parts_and_real_files():
    named = re.findall(r"^\| `([\w/]+)(?:/|\.py)` \|", DOCS, re.MULTILINE)
    parts = {part_of(module) for module in MODULES} - {"plan", "run", "check"}
    parts = {part for part in parts if not part.startswith(("core.", "__"))}
    assert {name.replace("/", ".") for name in named} == parts
    paths = re.findall(r"`((?:matrix|tests|schemas)/[\w./]+)`", DOCS)
    assert [path for path in paths if "high_rate" not in path and not (ROOT / path).exists()] == []


def test_the_rule_in_the_docs_works():
    rule = {}
    exec(re.search(r"```python\n(.*?)```", DOCS, re.DOTALL)[1], rule)
    text = (ROOT / "examples/hand-written.yml").read_text().replace("6e-3", "6e3")
    matrix = infer_matrix([read_document(Source("ci.yml", text))], Options())
    assert [problem.message for problem in rule["check"](matrix)] == ["the rate is 6e3"] * 3


def test_no_rule_about_jobs_imports_a_reader():
    rules = rules_of("jobs")
    assert len(rules) > 10
    used = {
        name for rule in rules for name in own_imports(rule) if name.startswith("check.readers.")
    }
    assert {name for name in used if not name.startswith("check.readers.description.")} == set()


def test_only_readers_and_the_gitlab_rules_know_gitlabs_types():
    users = {
        m for m in MODULES if any(n.startswith("check.readers.gitlab") for n in own_imports(m))
    }
    about_the_file = rules_of("gitlab") | rules_of("any")
    assert {m for m in users - about_the_file if part_of(m) != "check.readers"} == set()


def test_infer_knows_only_the_readers_description_and_no_target():
    used = {name for m in MODULES if part_of(m) == "check.infer" for name in own_imports(m)}
    outer = {name for name in used if part_of(name) in ("check.readers", "run.targets", "api")}
    assert {name for name in outer if not name.startswith("check.readers.description.")} == set()


def test_imports_stand_at_the_top():
    late = {
        f"{module}: {name}"
        for module in MODULES
        for function in nodes(tree(module), ast.FunctionDef)
        for name in imports(function)
        if name.split(".")[0] not in HEAVY
        and not name.removeprefix("matrix.").startswith(LATE_IMPORTS.get(module, ()))
    }
    assert late == set()


def test_only_the_command_line_prints_writes_or_exits():
    offenders = [
        f"{module}:{call.lineno}"
        for module in MODULES
        if part_of(module) not in ("cli", "__main__", "run.runner")
        and module != "run.tuning.queue"  # which keeps its own list of trials, as the runner does
        for call in nodes(tree(module), ast.Call)
        if getattr(call.func, "attr", getattr(call.func, "id", "")) in SIDE_EFFECTS
    ]
    assert offenders == []


def test_no_modules_of_the_readers_import_each_other():
    readers = {name for name in MODULES if name.startswith("check.readers.")}
    graph = {
        module: {
            each
            for name in own_imports(module)
            for each in (name, name.rpartition(".")[0])
            if each in readers
        }
        for module in readers
    }
    assert set(TopologicalSorter(graph).static_order()) == readers
