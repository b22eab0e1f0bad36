"""Each value that the shell reader calls known is the one that a launcher receives from bash."""

import os
import subprocess
from itertools import pairwise

import pytest

from matrix.check.readers.formats import read_document
from matrix.text.source import read_source
from tests.check.readers.shell.generator import FLAGS, Generator
from tests.check.readers.shell.snippets import KNOWN

SCRIPTS = int(os.environ.get("SHELL_SCRIPTS", "150"))
# Stand-ins, as functions, so that a script costs few processes.
STAND_INS = """
torchrun() { (IFS=$'\\037'; echo "$*" >> "$RECEIVED"); }
srun() { [ "$1" = -l ] && shift; "$@"; }
probe() { echo "$PROBED"; [ "$PROBED" = 7 ]; }
"""


def received(bash, script, folder, probed):
    """The flags of each run, as argparse would take them."""
    log = folder / "received"
    log.write_text("")
    environment = {"PATH": os.environ["PATH"], "BASH_ENV": str(folder / "stand-ins")}
    environment |= {"RECEIVED": str(log), "PROBED": probed, "OUTSIDE": probed}
    subprocess.run([bash, script], env=environment, cwd=folder, capture_output=True, timeout=20)
    for line in log.read_text().splitlines():
        words = [part for word in line.split("\x1f") for part in word.split("=", 1)] + [""]
        pairs = pairwise(words)
        yield {
            flag: "" if value[:2] == "--" else value for flag, value in pairs if flag[:2] == "--"
        }


@pytest.mark.parametrize("first", range(0, SCRIPTS, 50))
def test_known_values_are_those_received(first, require, write, tmp_path):
    write("stand-ins", STAND_INS)
    write("more.sh", "B=$(($1 + 1))\nexport C\n")
    write("launch.sh", 'torchrun t.py --lr "${C:-5}" "$@"\n')
    compared = in_all = 0
    for seed in range(first, first + 50):
        script = write("job.sh", text := Generator(seed).script())
        commands = [c for job in read_document(read_source(script)).jobs for c in job.commands]
        for probed in ("7", "12"):
            for flags in received(require("bash"), script, tmp_path, probed):
                ways = [c.flags for c in commands if c.flags["--run"].text == flags["--run"]]
                known = [{f: v.text for f, v in way.items() if v.known} for way in ways]
                assert any(each.items() <= flags.items() for each in known), f"{seed}:\n{text}"
                assert any(flags.keys() & FLAGS <= way.keys() for way in ways), f"{seed}:\n{text}"
                compared += len(known[0].keys() & FLAGS)
                in_all += len(flags.keys() & FLAGS)
    assert compared > in_all / 2 > 100  # calling everything unknown would not pass


@pytest.mark.parametrize(("text", "rate"), KNOWN)
def test_bash_agrees_with_the_snippets(text, rate, require, write, tmp_path):
    write("stand-ins", STAND_INS)
    script = write("job.sh", text.replace("train ", "torchrun t.py ") + "\n")
    [flags] = received(require("bash"), script, tmp_path, "")
    assert flags["--lr"] == rate
