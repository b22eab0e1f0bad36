"""Run the user's own shell: the setup lines, the command's words, and the progress command."""

from __future__ import annotations

import os
import re
import resource
import shlex
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from .system import say

_PROGRESS_TIMEOUT_S = 300
_END = b"\0jobmatrix-end\0"


class SetupFailed(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


class UserShell:
    """One bash process that runs the user's shell lines, and lasts as long as the attempt.

    So the command sees the setup lines' plain variables and functions, and their EXIT trap runs
    after training, just as in a hand-written script.
    """

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._answers, answers_end = os.pipe()
        orders_end, self._orders = os.pipe()
        self._reply_to = answers_end
        self._is_busy = False
        loop = f'while IFS= read -r -d "" order <&{orders_end}; do eval "$order"; done'
        self._bash = subprocess.Popen(
            ["bash", "-eo", "pipefail", "-c", loop, "launch.setup"],
            stdin=subprocess.DEVNULL,
            env=variables,
            pass_fds=(orders_end, answers_end),
        )
        os.close(orders_end)
        os.close(answers_end)

    def set_up(self, lines: str) -> dict[str, str]:
        """Run the lines, and take over their directory and limits. Returns their variables."""
        directory, umask, *entries = self._ask(
            f"{lines}\n\nset +u", 'printf "%s\\0" "$PWD" "$(umask)"; command -p env -0'
        )
        os.chdir(directory)
        os.umask(int(umask, 8))
        for name in dir(resource):
            if name.startswith("RLIMIT_"):
                limit = getattr(resource, name)
                with suppress(OSError, ValueError):
                    resource.setrlimit(limit, resource.prlimit(self._bash.pid, limit))
        return dict(entry.split("=", 1) for entry in entries if "=" in entry)

    def words(self, command: str, exports: Mapping[str, str]) -> list[str]:
        """Expand the command as bash would, with these further variables."""
        lines = [f"export {name}={shlex.quote(value)}" for name, value in exports.items()]
        lines.append(f"training_command=(\n{command}\n)")
        return self._ask("\n".join(lines), 'printf "%s\\0" "${training_command[@]}"')

    def _ask(self, lines: str, question: str) -> list[str]:
        """Run `lines` in the shell, and return the NUL-separated words that `question` prints."""
        reply = f'{{ {question}; printf "jobmatrix-end\\0"; }} >&{self._reply_to}'
        with suppress(BrokenPipeError), os.fdopen(os.dup(self._orders), "wb") as orders:
            orders.write(os.fsencode(f"{lines}\0{reply}\0"))
        answer, self._is_busy = b"", True
        os.set_blocking(self._answers, False)
        # What the lines started in the background keeps the pipe open, so watch bash itself.
        while not answer.endswith(_END):
            try:
                chunk = os.read(self._answers, 1 << 20)
            except BlockingIOError:
                chunk = b""
            answer += chunk
            if not chunk:
                with suppress(subprocess.TimeoutExpired):
                    raise SetupFailed(self._bash.wait(0.02))
        self._is_busy = False
        return os.fsdecode(answer[: -len(_END)]).split("\0")

    def close(self) -> None:
        if self._is_busy:
            self._bash.terminate()
        os.close(self._orders)
        with suppress(subprocess.TimeoutExpired):
            self._bash.wait(60)


def saved_step(
    progress: str, directory: Path, variables: Mapping[str, str], *, quietly: bool = False
) -> int:
    """Run the progress command, and return the last saved step that it prints. 0 for none."""
    try:
        printed = subprocess.run(
            ["bash", "-c", progress],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if quietly else None,
            env={**variables, "CHECKPOINT_DIR": str(directory)},
            timeout=_PROGRESS_TIMEOUT_S,
            check=False,
        ).stdout.decode("utf-8", "replace")
    except subprocess.TimeoutExpired:
        printed = f"nothing in {_PROGRESS_TIMEOUT_S} s"
    answer = printed.rstrip().rpartition("\n")[2].strip()
    if not re.fullmatch(r"[0-9]{0,18}", answer):
        if not quietly:
            say(f"jobmatrix: the progress command printed {answer!r}, which is not a step")
        return 0
    return int(answer or 0)


def script_command(path: str) -> list[str]:
    """The command that runs a script with its own interpreter, as sbatch would."""
    with Path(path).open("rb") as file:
        first_line = os.fsdecode(file.readline()).strip()
    interpreter = first_line[2:].split(maxsplit=1) if first_line.startswith("#!") else []
    return [*(interpreter or ["bash"]), f"./{path}" if path.startswith("-") else path]
