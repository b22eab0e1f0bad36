"""A real Kubernetes control plane on loopback: etcd, API server, scheduler and controllers."""

import json
import secrets
import socket
import ssl
import subprocess
import time
import urllib.request

API, ETCD, KUBELET_PORT = "https://127.0.0.1:6443", "http://127.0.0.1:2379", 10250
CONTROLLERS = [
    "job",
    "garbage-collector",
    "pod-garbage-collector",
    "ttl-after-finished",
    "namespace",
]
CONTROLLERS += ["serviceaccount", "persistentvolume-binder"]
CLAIM = "shared"


def wait_for(what, test, seconds=120):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if test():
                return
        except OSError:
            pass
        time.sleep(0.1)
    raise TimeoutError(f"gave up waiting for {what}")


class ControlPlane:
    def __init__(self, programs, directory):
        self.programs, self.dir, self.token = programs, directory, secrets.token_hex(16)
        self.key, self.cert, self.config = (directory / n for n in ("key", "cert", "kubeconfig"))
        subprocess.run(
            ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2",
             "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1",
             "-keyout", self.key, "-out", self.cert],
            check=True, capture_output=True,
        )  # fmt: skip
        (directory / "tokens").write_text(f"{self.token},admin,admin,system:masters\n")
        cluster = {"server": API, "certificate-authority": str(self.cert)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        self.config.write_text(json.dumps(config))
        self.opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}),
            urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self.cert)),
        )

    def call(self, path, method="GET", body=None):
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": f"application/{kind}"}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(API + path, data, headers, method=method)
        with self.opener.open(request, timeout=30) as answer:
            text = answer.read()
        return json.loads(text) if text.startswith(b"{") else text

    def spawn(self, name, *flags):
        with (self.dir / f"{name}.log").open("w") as log:
            command = [self.programs / name, *flags]
            subprocess.Popen(command, stdout=log, stderr=log, env={}, cwd=self.dir)

    def start(self, nodes, gpus):
        self.spawn(
            "etcd", "--data-dir=etcd", f"--listen-client-urls={ETCD}",
            f"--advertise-client-urls={ETCD}", "--listen-peer-urls=http://127.0.0.1:2380",
        )  # fmt: skip
        wait_for("etcd", lambda: socket.create_connection(("127.0.0.1", 2379)).close() is None)
        self.spawn(
            "kube-apiserver", f"--etcd-servers={ETCD}", "--bind-address=127.0.0.1",
            # A loopback address is not a valid endpoint, so none must be published.
            "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
            f"--tls-cert-file={self.cert}", f"--tls-private-key-file={self.key}",
            "--token-auth-file=tokens", "--anonymous-auth=false", "--authorization-mode=RBAC",
            f"--service-account-key-file={self.key}",
            f"--service-account-signing-key-file={self.key}",
            f"--service-account-issuer={API}", "--service-cluster-ip-range=127.1.0.0/24",
            "--kubelet-preferred-address-types=InternalIP",
            # These would mount a token in each pod, and taint each node as not ready.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        )  # fmt: skip
        wait_for("the API server", lambda: self.call("/readyz") == b"ok")
        common = [f"--kubeconfig={self.config}", "--leader-elect=false", "--secure-port=0"]
        common += ["--bind-address=127.0.0.1"]
        controllers = ",".join(f"{name}-controller" for name in CONTROLLERS)
        self.spawn(
            "kube-controller-manager", *common, f"--controllers={controllers}",
            "--flex-volume-plugin-dir=plugins",  # the default is under /usr, and may be created
        )  # fmt: skip
        self.spawn("kube-scheduler", *common)
        size = {"cpu": "64", "memory": "512Gi", "pods": "110", "nvidia.com/gpu": str(gpus)}
        for name in (f"node-{number}" for number in range(nodes)):
            status = {
                "capacity": size,
                "conditions": [{"type": "Ready", "status": "True"}],
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": KUBELET_PORT}},
            }
            metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
            self.call("/api/v1/nodes", "POST", {"metadata": metadata, "status": status})
        # The scheduler leaves a pod pending until its claim is bound.
        shared, size = {"accessModes": ["ReadWriteMany"]}, {"storage": "1Ti"}
        volume = shared | {"capacity": size, "hostPath": {"path": str(self.dir / "claims" / CLAIM)}}
        claim = shared | {"resources": {"requests": size}}
        claims = "/api/v1/namespaces/default/persistentvolumeclaims"
        for path, spec in (("/api/v1/persistentvolumes", volume), (claims, claim)):
            self.call(path, "POST", {"metadata": {"name": CLAIM}, "spec": spec})
        wait_for("the claim", lambda: self.call(f"{claims}/{CLAIM}")["status"]["phase"] == "Bound")
