import textwrap

from matrix.check.readers.formats import read_document
from matrix.text.source import Source


def read(text, name="job.sh"):
    return read_document(Source(name, textwrap.dedent(text).lstrip("\n")))


def command(text):
    [job] = read(text).jobs
    return job.commands[0]


def known(value):
    return value.text if value and value.known else None


def rate(text):
    """The last `--lr` that a script passes, where `train` stands for the launch."""
    return known(command(text.replace("train ", "torchrun t.py ")).flags.get("--lr"))
