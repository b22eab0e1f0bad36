import textwrap

from matrix.check.readers.formats import read_document
from matrix.text.source import Source, read_source


def read(text):
    return read_document(Source("ci.yml", textwrap.dedent(text).lstrip("\n")))


def variables(pipeline):
    """Each job's variables, by the job's name."""
    return {
        job.name: {name: variable.text for name, variable in job.variables.items()}
        for job in pipeline.jobs
    }


def read_file(path):
    return read_document(read_source(path))
