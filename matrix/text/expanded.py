"""Text that refers to variables, as opposed to text that must stay as it is."""

import re


class Expanded(str):
    """Text in which `$NAME` and `${NAME}` stand for the values of variables."""

    @property
    def names(self) -> list[str]:
        """The variables that it refers to. `$$` is a plain dollar sign."""
        found = re.findall(r"\$\$|\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)\}", self, re.ASCII)
        return [bare or braced for bare, braced in found if bare or braced]


def expanding(text: str) -> Expanded:
    """Turn text into an Expanded that means the same, by doubling plain text's dollar signs."""
    return text if isinstance(text, Expanded) else Expanded(text.replace("$", "$$"))
