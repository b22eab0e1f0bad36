"""What the launch checks are told about the job that an Invocation starts."""

from typing import NamedTuple


class KnownJob(NamedTuple):
    """`render` takes these from the solved job, and `validate` works them out. None is unknown."""

    global_batch: int | None = None
    micro_batch: int | None = None
    dp: int | None = None
    interleaved_pp: int = 1  # pp if the pipeline has virtual stages, and otherwise 1
    steps: int | None = None
