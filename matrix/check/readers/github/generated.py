"""Read a workflow that `render` wrote, by its list of jobs.

The rest only hands that list to the runner, and `render --check` finds any edit to it.
"""

import re
from collections.abc import Iterator

from matrix.check.readers.description import JobDescription
from matrix.check.readers.fields import Field, part_of
from matrix.check.readers.shell.files import Files
from matrix.check.readers.shell.scripts import exported_by
from matrix.check.readers.shell.text import Piece, Text, shown
from matrix.run.runner.job_list import JOB_LINE, JOBS_FILE

_WRITES_THE_LIST = re.compile(rf"cat >>\S*/{JOBS_FILE}\S* <<'JOBS'\n(.*\n)JOBS\n", re.DOTALL)
_EXPORTS = re.compile(r"(?:^export .*\n)+", re.MULTILINE)


def listed_jobs(job: Field, files: Files) -> Iterator[JobDescription]:
    """The jobs that the steps of a GitHub job list. There are none in a hand-written workflow."""
    pieces: list[Piece] = []
    for step in job["steps"].items:
        if _WRITES_THE_LIST.match(step["run"].text):
            script = step["run"].shell_text
            if found := _WRITES_THE_LIST.match(shown(script)):
                pieces += part_of(script, *found.span(1))
    text = tuple(pieces)
    whole = shown(text)
    lines = list(JOB_LINE.finditer(whole))
    ends = [*(line.start() for line in lines), len(whole)]

    def exports(start: int, end: int) -> Text:
        spans = (found.span() for found in _EXPORTS.finditer(whole, start, end))
        return tuple(piece for span in spans for piece in part_of(text, *span))

    shared = exports(0, ends[0])
    for line, end in zip(lines, ends[1:], strict=True):
        place = part_of(text, *line.span(1))[0].place
        yield JobDescription(
            name=line[1],
            definition=line[1],
            place=place,
            body=place,
            variables=exported_by((*shared, *exports(line.end(), end)), files),
            needs=[line[2]] if line[2] else [],
        )
