"""Stands in for the kubelet and the cluster's DNS.

A pod's only container runs as a local process, with its own host name, mounts and process ids, so
it is PID 1 as in a container. Its image is ignored, and so are limits on CPU and memory, probes,
hooks and security settings. A second container, an init container, a restartPolicy other than
Never or an unknown kind of volume fails the pod, with the reason in its log.
"""

import base64
import json
import os
import re
import signal
import ssl
import subprocess
import sys
import threading
import time
import urllib.error
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.integration.kubernetes.control_plane import KUBELET_PORT

ENTER_POD = Path(__file__).with_name("enter_pod.py")


def now():
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def expand(text, variables):
    """Kubernetes' expansion: $$ is $, and $(NAME) is replaced only if NAME is known."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)", lambda m: "$" if m[0] == "$$" else variables.get(m[1], m[0]), text
    )


class Pod:
    """One pod's process."""

    def __init__(self, plane, pod, number):
        self.plane, self.meta, self.spec = plane, pod["metadata"], pod["spec"]
        self.container = self.spec["containers"][0]
        self.base = f"/api/v1/namespaces/{self.meta['namespace']}"
        self.path = f"{self.base}/pods/{self.meta['name']}"
        self.ip = f"127.2.{number // 250}.{number % 250 + 1}"
        self.hostname = self.spec.get("hostname", self.meta["name"])
        self.dir = plane.dir / "pods" / f"{number}-{self.meta['name']}"
        self.dir.mkdir(parents=True)
        self.log = self.dir / "log"
        self.process = self.kill_at = self.code = None
        self.started = now()

    def field(self, path):
        if match := re.fullmatch(r"metadata\.(labels|annotations)\['(.*)'\]", path):
            return self.meta.get(match[1], {}).get(match[2], "")
        known = {f"metadata.{key}": self.meta[key] for key in ("name", "namespace", "uid")}
        return {**known, "spec.nodeName": self.spec["nodeName"], "status.podIP": self.ip}[path]

    def data(self, kind, name):
        data = self.plane.call(f"{self.base}/{kind}/{name}").get("data", {})
        return {
            k: base64.b64decode(v).decode() if kind == "secrets" else v for k, v in data.items()
        }

    def variables(self):
        variables = {}
        for source in self.container.get("envFrom", []):
            for key, kind in (("configMapRef", "configmaps"), ("secretRef", "secrets")):
                if key in source:
                    variables |= self.data(kind, source[key]["name"])
        for item in self.container.get("env", []):
            source = item.get("valueFrom")
            if not source:
                value = expand(item.get("value", ""), variables)
            elif ref := source.get("secretKeyRef"):
                value = self.data("secrets", ref["name"])[ref["key"]]
            else:
                value = self.field(source["fieldRef"]["fieldPath"])
            variables[item["name"]] = value
        return variables

    def mounts(self):
        """Pairs of source and target. A target must exist, or lie in the cluster's directory."""
        volumes = {volume["name"]: volume for volume in self.spec.get("volumes", [])}
        for mount in self.container.get("volumeMounts", []):
            volume, source = volumes[mount["name"]], self.dir / mount["name"]
            if claim := volume.get("persistentVolumeClaim"):
                source = self.plane.dir / "claims" / claim["claimName"]
            elif "hostPath" in volume:
                source = Path(volume["hostPath"]["path"])
            elif not {"emptyDir", "configMap"} & set(volume):
                raise NotImplementedError(volume)
            target = Path(mount["mountPath"])
            for path in (source, target):
                if path.is_relative_to(self.plane.dir):
                    path.mkdir(parents=True, exist_ok=True)
            if "configMap" in volume:
                for name, text in self.data("configmaps", volume["configMap"]["name"]).items():
                    (source / name).write_text(text)
            source /= mount.get("subPath", "")
            if not source.exists() and source.is_relative_to(self.plane.dir):
                source.mkdir(parents=True)
            yield [str(source), str(target)]

    def start(self):
        spec, container = self.spec, self.container
        with self.log.open("w") as log:
            try:
                if spec.get("initContainers") or spec["containers"][1:]:
                    raise NotImplementedError("several containers")
                if spec["restartPolicy"] != "Never":
                    raise NotImplementedError("restartPolicy")
                variables = self.variables()
                words = [
                    expand(w, variables) for w in container["command"] + container.get("args", [])
                ]
                image = {
                    "PATH": os.environ["PATH"],
                    "HOME": str(self.dir),
                    "HOSTNAME": self.hostname,
                }
                plan = [
                    self.hostname,
                    list(self.mounts()),
                    container.get("workingDir", str(self.dir)),
                ]
                (self.dir / "plan").write_text(json.dumps([*plan, words, image | variables]))
            except (KeyError, NotImplementedError, urllib.error.HTTPError) as error:
                print(f"stand-in kubelet: cannot start this pod: {error!r}", file=log)
                self.finish(128)
                return
            self.process = subprocess.Popen(
                ["unshare", "--uts", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc",
                 sys.executable, "-I", "-S", ENTER_POD, self.dir / "plan"],
                stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True,
            )  # fmt: skip
        self.report("Running", {"running": {"startedAt": self.started}})

    def report(self, phase, state):
        ready = phase == "Running"
        container = {key: self.container[key] for key in ("name", "image")}
        container |= {"imageID": "", "restartCount": 0, "ready": ready, "state": state}
        status = {
            "phase": phase,
            "startTime": self.started,
            "podIP": self.ip,
            "conditions": [{"type": "Ready", "status": str(ready)}],
            "containerStatuses": [container],
        }
        # The uid keeps this from reaching a later pod of the same name.
        patch = {"metadata": {"uid": self.meta["uid"]}, "status": status}
        self.tell(f"{self.path}/status", "PATCH", patch)

    def tell(self, *request):
        try:
            self.plane.call(*request)
        except urllib.error.HTTPError as error:
            if error.code not in (404, 409):
                raise

    def finish(self, code):
        self.code = code
        state = {"exitCode": code, "reason": "Error" if code else "Completed"}
        state |= {"startedAt": self.started, "finishedAt": now()}
        self.report("Failed" if code else "Succeeded", {"terminated": state})

    def send(self, number):
        """Signals PID 1 of the pod, and nothing else, as a container runtime does."""
        pid = self.process.pid
        try:
            for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
                os.kill(int(child), number)
        except (FileNotFoundError, ProcessLookupError):
            pass

    def step(self, pod):
        """`pod` is None once the API has forgotten it."""
        deleted = pod is None or "deletionTimestamp" in pod["metadata"]
        if self.code is None:
            if (code := self.process.poll()) is not None:
                killed = self.kill_at is not None and time.monotonic() > self.kill_at
                self.finish(137 if killed else code if code >= 0 else 128 - code)
            elif deleted and self.kill_at is None:
                grace = pod["metadata"]["deletionGracePeriodSeconds"] if pod else 0
                self.kill_at = time.monotonic() + max(grace, 2)
                self.send(signal.SIGTERM)
            elif deleted and time.monotonic() > self.kill_at:
                self.send(signal.SIGKILL)
        elif deleted and pod and pod["metadata"]["deletionGracePeriodSeconds"]:
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": self.meta["uid"]}}
            self.tell(self.path, "DELETE", options)


class Kubelet:
    """Runs the pods of every node, names them in /etc/hosts, and serves `kubectl logs`."""

    def __init__(self, plane):
        self.plane, self.pods = plane, {}

    def publish(self):
        """A pod has a name only through a headless Service that is its subdomain and selects it."""
        services = self.plane.call("/api/v1/services")["items"]
        headless = {
            (s["metadata"]["namespace"], s["metadata"]["name"]): s["spec"].get("selector")
            for s in services
            if s["spec"].get("clusterIP") == "None"
        }
        lines = ["127.0.0.1 localhost"]
        for pod in reversed([pod for pod in self.pods.values() if pod.code is None]):
            space, domain = pod.meta["namespace"], pod.spec.get("subdomain")
            names, selector = [pod.hostname], headless.get((space, domain))
            if selector and selector.items() <= pod.meta.get("labels", {}).items():
                short = f"{pod.hostname}.{domain}"
                full = f"{short}.{space}.svc"
                names = [f"{full}.cluster.local", full, f"{short}.{space}", short, *names]
            lines.append(" ".join([pod.ip, *names]))
        # In place, since it is a mount, and never truncated, since pods are reading it.
        with (self.plane.dir / "hosts").open("r+") as hosts:
            text = "\n".join(lines) + "\n"
            if (old := hosts.read()).strip() != text.strip():
                hosts.seek(0)
                hosts.write(text.ljust(len(old)))

    def step(self):
        listed = {p["metadata"]["uid"]: p for p in self.plane.call("/api/v1/pods")["items"]}
        new = []
        for uid, pod in listed.items():
            if uid not in self.pods and pod["spec"].get("nodeName"):
                self.pods[uid] = Pod(self.plane, pod, len(self.pods))
                new.append(self.pods[uid])
        self.publish()
        for pod in new:
            pod.start()
        for uid, pod in self.pods.items():
            pod.step(listed.get(uid))

    def serve_logs(self):
        pods = self.pods

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                path, _, query = self.path.partition("?")
                _, _, space, name, _ = path.split("/")
                wanted = f"/api/v1/namespaces/{space}/pods/{name}"
                pod = [pod for pod in list(pods.values()) if pod.path == wanted][-1]
                self.send_response(200)
                self.end_headers()
                with pod.log.open("rb") as log:
                    while "follow=true" in query and pod.code is None:
                        self.wfile.write(log.read())
                        time.sleep(0.1)
                    self.wfile.write(log.read())

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", KUBELET_PORT), Handler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.plane.cert, self.plane.key)
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
