"""Become a pod's command, inside the pod's namespaces: `enter_pod.py PLAN`."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

hostname, mounts, directory, words, variables = json.loads(Path(sys.argv[1]).read_text())
socket.sethostname(hostname)
for source, target in mounts:
    subprocess.run(["mount", "--bind", source, target], check=True)
os.chdir(directory)
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)  # ignored signals would be inherited
os.execvpe(words[0], words, variables)
