"""Small files that grow without bound, each with the limit that stops it."""


def chain(first, link, length):
    return first + "".join(
        link.replace("#", str(n + 1)).replace("@", str(n)) for n in range(length)
    )


MANY = "{" + ", ".join(f"V{n}: x" for n in range(5_000)) + "}"
BOMBS = {
    "aliases": (chain(".a0: &a0 [x]\n", ".a#: &a# [*a@, *a@, *a@, *a@]\n", 30), "2,000,000 values"),
    "merges": (chain(f".a: &a {MANY}\n", ".b#: {<<: *a}\n", 5_000), "2,000,000 values"),
    "alias depth": (chain(".a0: &a0 [x]\n", ".a#: &a# [*a@]\n", 2_000), "100 levels"),
    "recursive anchor": ("a: &a [*a]\n", "its own anchor"),
    "nesting": ("[" * 100_000, "100 levels"),
    "extends": (
        chain(f".a: {{variables: {MANY}}}\n", "j#: {extends: .a, variables: {A: b}}\n", 5_000),
        "2,000,000 values",
    ),
    "references": (
        chain(".a0: [x]\n", f".a#: [{'!reference [.a@], ' * 20}]\n", 9),
        "2,000,000 values",
    ),
    "top-level variables": (
        chain(f"variables: {MANY}\n", "j#: {script: x}\n", 5_000),
        "2,000,000 values",
    ),
    "default script": (
        chain(f"before_script: [{'x, ' * 5_000}]\n", "j#: {script: x}\n", 5_000),
        "2,000,000 values",
    ),
    "variable length": (
        chain("j:\n  variables:\n    V0: xx\n", "    V#: $V@$V@$V@\n", 60),
        "characters",
    ),
    "variable depth": (chain("j:\n  variables:\n", "    V@: $V#\n", 2_000), "100 levels"),
    "variable uses": (
        chain(f"variables: {{A: x, B: {'$A' * 5_000}}}\n", "j#: {script: x}\n", 5_000),
        "uses",
    ),
    "inputs": (
        f"spec: {{inputs: {{a: {{default: {'x' * 100_000}}}}}}}\n---\n"
        f"j:\n  script: {'$[[ inputs.a ]]' * 10_000}\n",
        "characters",
    ),
    "values": (f"a: [{'x,' * 1_000_000}]", "1,000,000 values"),
    "parallel": (chain("", "j#: {script: x, parallel: 200}\n", 200), "20,000 jobs"),
}
