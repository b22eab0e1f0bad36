"""Find in the trainer's output the failures that decide whether, and where, it restarts. No I/O."""

from __future__ import annotations

import re

# Reports of a loss that is not finite, in a row. fp16 may overflow for a few steps and recover.
_DIVERGED_AT_THE_END = 3
_DIVERGED_WHILE_RUNNING = 50

# Another attempt would fail in the same way. `diagnose` knows these messages, and many more.
HOPELESS = {
    "the disk is full": ("No space left on device", "Disk quota exceeded"),
    "the loss has diverged": (
        "found NaN in local",
        "found Inf in local",
        "Loss or gradient norm is not finite",
        "Current loss scale already at minimum",
        "nan loss encountered",
    ),
    "the trainer refuses the layout or the batch": (
        ") is not divisible by ",
        "Number of layers should be divisible by",
        "must be divisible by virtual pipeline",
        "Number of experts should be a multiple of",
        ") must be a multiple of ",
        "Invalid parallel dims: ",
        "must divide distributed world size",
        "gradient_acc_step * world_size",
        "global batch size must be multiple of",
    ),
}
GPU_FAULTS = (
    "uncorrectable ECC error encountered",
    "uncorrectable NVLink error detected",
    "fallen off the bus",
    "Unable to determine the device handle for GPU",
    "HW Exception by GPU node",
)
# These fill up on one node, and are empty again in the next attempt.
_NODE_LOCAL_SPACE = re.compile(r"/dev/shm|shared memory|</torch_|posix_fallocate|SemLock")
_SOURCE = re.compile(r"""\b(assert|raise|print|echo|grep)\b|^\s*f?["']|\{\w[\w.]*\}""")
_STEP_LOSS = re.compile(
    r"(?:jobmatrix: (?:\w+=\S+ )*?loss=|\| lm loss: |step: +\d+\S* +\S*loss: +|iter \d+: loss "
    r"|\{'loss': '?)(-?\w+)"
)
_RANK = re.compile(r"\[rank(\d+)\]")
_FAILED_NODE = re.compile(r"srun: error: ([\w.-]+): tasks? [\d,-]+: (?!Terminated|Killed)")


class Faults:
    """Collects the faults in one attempt's output. A message is dropped if a step follows it."""

    def __init__(self) -> None:
        self._bad_losses = 0
        self._hopeless = ""
        self.gpu_fault = ""
        self.faulty_rank: int | None = None
        self.first_failed_node = ""

    def take(self, text: str, after_step: int | None) -> None:
        """Read new output. `after_step` is the offset at which its last step ends, if any."""
        for loss in _STEP_LOSS.findall(text):
            is_finite = loss.lower().lstrip("-") not in ("nan", "inf")
            self._bad_losses = 0 if is_finite else self._bad_losses + 1
        if after_step is not None:
            text, self._hopeless, self.gpu_fault = text[after_step:], "", ""
        for why, messages in HOPELESS.items():
            if not self._hopeless and (line := _line_with(messages, text)):
                self._hopeless = f"{why} ({line})"
        if not self.gpu_fault and (line := _line_with(GPU_FAULTS, text)):
            rank = _RANK.search(line)
            self.gpu_fault, self.faulty_rank = line, int(rank[1]) if rank else None
        if not self.first_failed_node and (node := _FAILED_NODE.search(text)):
            self.first_failed_node = node[1]

    def while_running(self) -> str:
        """Why a trainer that goes on should be stopped. Empty if it should not."""
        return self._divergence(_DIVERGED_WHILE_RUNNING)

    def at_the_end(self, *, has_crashed: bool) -> str:
        """Why the job should not go on after this attempt. Empty if it may."""
        if self.gpu_fault and has_crashed:
            return ""  # a broken GPU explains any loss
        if has_crashed:
            return self._hopeless or self._divergence(1)
        return self._divergence(_DIVERGED_AT_THE_END)

    def _divergence(self, reports: int) -> str:
        if self._bad_losses < reports:
            return ""
        last = "report" if self._bad_losses == 1 else f"{self._bad_losses} reports"
        return f"the loss has diverged (it is NaN or infinite in the last {last})"


def _line_with(messages: tuple[str, ...], text: str) -> str:
    """Find the first line with one of the messages, skipping source code in tracebacks."""
    present = [message for message in messages if message in text]
    for line in text.splitlines() if present else ():
        has_message = any(message in line for message in present)
        if has_message and not (_SOURCE.search(line) or _NODE_LOCAL_SPACE.search(line)):
            return "".join(filter(str.isprintable, line)).strip()[:200]
    return ""
