"""The comment that silences rules: `# jobmatrix: ignore RULE, RULE`."""

import re

IGNORE = re.compile(r"# ?jobmatrix: ?(?:ignore|disable)\b[ =:\[(]*([\w-]+(?: ?, ?[\w-]+)*)?")


def ignored_rules(text: str) -> set[str]:
    """The rules that any such comment in the text names."""
    return {name.strip() for names in IGNORE.findall(text) for name in names.split(",")}
