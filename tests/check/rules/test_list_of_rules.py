import re

from matrix.check import rules
from tests.conftest import ROOT


def test_each_rule_has_a_module_a_test_and_an_entry_of_its_name():
    modules = (*rules.FILE_RULES, *rules.JOB_RULES)
    for module in modules:
        stems = [name.replace("-", "_") for name in rules.names_of(module)]
        assert module.__name__ == f"matrix.check.rules.{stems[0]}" or len(stems) > 1
        assert all((ROOT / f"tests/check/rules/test_{stem}.py").exists() for stem in stems)
    sources = (ROOT / "matrix/check/rules").glob("*.py")
    assert sum("\nINPUT = " in path.read_text() for path in sources) == len(modules)
    entries = re.findall(r"^### (\S+)$", (ROOT / "docs/rules.md").read_text(), re.MULTILINE)
    assert sorted(entries) == sorted(rules.NAMES)
