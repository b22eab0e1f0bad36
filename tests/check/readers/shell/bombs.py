"""Short scripts that would run or grow without end, each with the limit that stops it."""

LAUNCH = "\ntorchrun t.py --micro-batch-size 1 --global-batch-size 8 --lr $A\n"
_DOUBLING_CALLS = "".join(f"f{n + 1}() {{ f{n}; f{n}; }}\n" for n in range(25))
_LONG_ARRAY = "A=(x x x x x x x x x x)\n" + 'A+=("${A[@]}")\n' * 10
_LOOP = "for a in {{1..200}}; do for b in {{1..200}}; do {}; done; done\n"
BOMBS = {
    "array in a loop": (_LONG_ARRAY + _LOOP.format("B=${#A[@]}"), "100,000 steps"),
    "ever deeper folder": (_LOOP.format("cd a"), "100,000 steps"),
    "nested loops": ("for a in {1..200}; do " * 4 + "A=$a; " + "done; " * 4, "100,000 steps"),
    "endless loop": ("A=0; while true; do A=$((A + 1)); done", "1,000 rounds"),
    "recursion": ("f() { f; }; f", "30 levels"),
    "doubling calls": (f"f0() {{ A=1; }}\n{_DOUBLING_CALLS}f25", "100,000 steps"),
    "source cycle": ("source job.sh", "30 levels"),
    "eval cycle": ("A='eval $A'; eval $A", "30 levels"),
    "bash cycle": ('export A=\'bash -c "$A"\'; bash -c "$A"', "30 levels"),
    "growing string": ("A=xx\n" + "A=$A$A\n" * 60, "over the limit"),
    "growing array": ("A=(x)\n" + 'A=("${A[@]}" "${A[@]}")\n' * 60, "100,000 steps"),
    "growing file": ("A=x; while true; do A=$A$A; echo $A >> a; done", "over the limit"),
    "replacement": ("A=xxxxxxxx\n" + "A=${A//x/$A}\n" * 60, "rate is not checked"),
    "power": ("A=$((9 ** 9 ** 9 ** 9))", "rate is not checked"),
    "branches": ("[ -f a ] && " * 3_000 + "A=1", "100 levels"),
    "nesting": ("A=" + "$(echo " * 3_000 + "1" + ")" * 3_000, "over the limit"),
    "parentheses": ("A=$((" + "(" * 50_000 + "1" + ")" * 50_000 + "))", "100 levels"),
}
