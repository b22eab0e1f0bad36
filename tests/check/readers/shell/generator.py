"""Random launch scripts, made of the constructs that people use."""

import random

NAMES = "ABCDE"
FLAGS = ("--lr", "--micro-batch-size", "--global-batch-size", "--seq-length")


class Generator:
    """`$OUTSIDE`, `$(probe)` and `probe` are what the reader cannot know."""

    def __init__(self, seed):
        self._random = random.Random(seed)
        self._runs = 0

    def _one(self, *forms):
        """Fills in one of the forms: <v> a name, <n> a number, <w> a word, and so on."""
        fillers = {
            "v": lambda: self._random.choice(NAMES),
            "n": lambda: str(self._random.choice((0, 1, 2, 3, 4, 8, 16, 64))),
            "f": lambda: self._random.choice(FLAGS),
            "w": self._word,
            "e": self._sum,
            "c": self._condition,
            "s": self._statement,
        }
        head, *parts = self._random.choice(forms).split("<")
        for part in parts:
            head += fillers[part[0]]() + part[2:] if part[1:2] == ">" else f"<{part}"
        return head

    def _word(self):
        return self._one(
            *["<n>"] * 6,
            *("$<v>", "${<v>}", '"$<v>"', "'<n>'", '"<n>"$<v>', "$<v>$<v>", "<n>\\\n<n>"),
            *("${<v>:-<w>}", "${U:-<w>}", '${U:-"<n>"}', "${U-<n>}", "${V:=<n>}", "${<v>:+<n>}"),
            *("$((<e>))", "$(( <e> ))", "$[<e>]", "$(expr $<v> + <n>)", "`echo <n>`", "${#<v>}"),
            *(
                "${<v>%0}",
                "${<v>#1}",
                "${<v>/1/2}",
                "1${<v>:0:1}",
                "${NUMBERS[1]}",
                "${#NUMBERS[@]}",
            ),
            *("$(echo <w>)", "$(twice <n>)", "$(probe)", "$OUTSIDE", "${1:-<n>}"),
        )

    def _sum(self):
        return self._one(
            *("<n>", "<v>", "$<v>", "<n>", "<v>", "<e> * <n>", "<e> + <e>", "(<e>) / 3", "<v> % 5"),
            *("<n> - <v>", "<v> > <n> ? <n> : <v>", "2 ** 3 * <v>", "<v> == <n> || <v> & 1", "010"),
        )

    def _condition(self):
        return self._one(
            *('[ "$<v>" -gt <n> ]', '[ "$<v>" = <w> ]', "[[ $<v> == 1* ]]", "(( <e> ))", "probe"),
            *('[ -z "$U" ]', '[ -n "$OUTSIDE" ]', "[[ $<v> != <n> && $<v> -le <n> ]]", "! <c>"),
            *('test "$<v>" -ne <n> -o "$<v>" = <n>', "<c> && <c>", "[ -f /etc/passwd ]"),
        )

    def _statement(self):
        return self._one(
            *["<v>=<w>"] * 8,
            *("export <v>=<w>", "export <v>=<n> <v>=<w>", "<v>+=<n>", ": ${V:=<n>}", "((<v>++))"),
            *('ARGS="$ARGS <f> $<v>"', 'ARGS+=" <f> <n>"', "LIST+=(<f> <w>)", "LIST=(<f>=<w>)"),
            *("if <c>; then <s>; fi", "if <c>; then <s>; elif <c>; then <s>; else <s>; fi"),
            *(
                "<c> && <v>=<w>",
                "<c> || { <s>; }",
                "( <s> )",
                "echo | { <s>; }",
                'let "<v> += <n>"',
            ),
            "case $<v> in 1|2) <s>;; 1*) <s>;; *) <s>;; esac",
            "for i in <n> <w>; do <s>; <c> && continue; <v>=$i; done",
            "for ((k = 0; k < 3; k++)); do <s>; <c> && break; done",
            "for i in $(probe) $(probe); do <s>; done",
            "f() { local <v>=$1; <c> && return; <s>; }; f <w>",
            *('eval "<v>=<n>"', "source ./more.sh <n>", "<v>=<n> true", "NUMBERS=(<w> <w> <w>)"),
        )

    def _launch(self):
        self._runs += 1
        flags = self._one(
            "<f> <w> <f>=<w> $ARGS", '$ARGS "${LIST[@]}" <f> "$<v>"', "${LIST[@]} <f> <w>"
        )
        line = f"torchrun --nnodes 1 t.py --run {self._runs} {flags}"
        forms = [line, line, f"<v>=<n> {line} > /dev/null 2>&1", f"srun -l {line} | cat"]
        forms += [f"bash ./launch.sh --run {self._runs} {flags}", f"if <c>; then {line}; fi"]
        if not set(line) & set("\"'`\\"):
            forms += [
                f'srun bash -c "{line}"',
                f'CMD="{line}"; eval $CMD',
                f"bash <<END\n{line}\nEND",
            ]
        return self._one(*forms)

    def script(self):
        lines = [self._one(f"{name}=<n>") for name in NAMES]
        lines += ['ARGS=""; LIST=(); NUMBERS=(1 2)', "twice() { echo $(($1 * 2)); }"]
        for _ in range(2):
            lines += [self._statement() for _ in range(self._random.randrange(6))]
            lines.append(self._launch())
        return "\n".join(lines) + "\n"
