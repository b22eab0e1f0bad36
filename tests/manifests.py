"""Small Kubernetes manifests, which are sound until a test changes them."""

import random
import re

from matrix.check.validator.validate import validate
from matrix.text.source import Source

TRAIN = "pretrain_gpt.py --micro-batch-size 2 --global-batch-size 192 --lr 1e-4"
JOIN = "--nnodes 4 --node_rank $JOB_COMPLETION_INDEX --master_addr gpt-0.gpt"


def pod(command, more=""):
    """A pod's template on one line, so that it fits at any depth."""
    return (
        "{spec: {restartPolicy: Never, subdomain: gpt, "
        "volumes: [{name: shm, emptyDir: {medium: Memory}}], "
        "containers: [{name: pytorch, image: trainer, resources: {limits: {nvidia.com/gpu: 8}}, "
        f"volumeMounts: [{{name: shm, mountPath: /dev/shm}}], {more}"
        f"command: [bash, -c, '{command}']}}]}}}}"
    )


SERVICE = "apiVersion: v1\nkind: Service\nmetadata: {name: gpt}\nspec: {clusterIP: None}\n---\n"


def indexed_job(command=f"torchrun {JOIN} --nproc_per_node 8 {TRAIN}", more=""):
    return f"""{SERVICE}apiVersion: batch/v1
kind: Job
metadata: {{name: gpt}}
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template: {pod(command, more)}
"""


def job_set(join=JOIN, replicas=1, pods=4):
    command = f"torchrun {join.replace('gpt-0.', 'gpt-w-0-0.')} --nproc_per_node 8 {TRAIN}"
    return f"""apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata: {{name: gpt}}
spec:
  replicatedJobs:
    - name: w
      replicas: {replicas}
      template:
        spec:
          completions: {pods}
          parallelism: {pods}
          template: {pod(command)}
"""


def pytorch_job(command=f"torchrun {TRAIN}", worker_command=None, spec="", more=""):
    return f"""apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {{name: gpt}}
spec:
  {spec}
  pytorchReplicaSpecs:
    Worker:
      replicas: 3
      template: {pod(worker_command or command, more)}
    Master:
      replicas: 1
      template: {pod(command, more)}
"""


def train_job(env="[]"):
    return f"""apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata: {{name: gpt}}
spec:
  runtimeRef: {{name: torch-distributed}}
  trainer:
    numNodes: 4
    resourcesPerNode: {{limits: {{nvidia.com/gpu: 8}}}}
    env: {env}
    command: [sh, -c, torchrun {TRAIN}]
"""


def mpi_job(ranks=32, slots=8):
    return f"""apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata: {{name: gpt}}
spec:
  slotsPerWorker: {slots}
  mpiReplicaSpecs:
    Launcher:
      template:
        spec:
          containers:
            - {{name: mpi, image: trainer, args: [sh, -c, mpirun -np {ranks} python {TRAIN}]}}
    Worker:
      replicas: 4
      template: {pod("sleep infinity")}
"""


def volcano_job():
    join = "--nnodes $WORLD_SIZE --node_rank $RANK --master_addr $MASTER_ADDR"
    template = pod(f"torchrun {join} --nproc_per_node 8 {TRAIN}")
    return f"""apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {{name: gpt}}
spec:
  plugins: {{pytorch: []}}
  tasks:
    - {{name: master, replicas: 1, template: &pod {template}}}
    - {{name: worker, replicas: 3, template: *pod}}
"""


def report_of(text, *changes, name="job.yaml", **options):
    """Validate a file, after replacing each old text with the new one that follows it."""
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return validate(Source(name, text), **options)


def findings(text, *changes, **options):
    """The problems, without what could only not be checked."""
    return [p for p in report_of(text, *changes, **options).problems if p.rule != "unchecked"]


def finding(text, *changes, rule, severity="error"):
    [problem] = findings(text, *changes)
    assert (problem.rule, problem.severity) == (rule, severity)
    return problem


def sizes(report):
    """Each job's nodes, GPUs a node and global batch."""
    jobs = report.to_json()["jobs"]
    return [(job["nodes"], job["gpus_per_node"], job["global_batch"]) for job in jobs]


def with_a_wrong_value(text, copies):
    """Copies of the text, each with one key or value replaced by something unexpected."""
    choose, words = random.Random(0), list(re.finditer(r"[\w./$-]+", text))
    wrong = (
        "0",
        "-1",
        "null",
        "''",
        "[]",
        "{}",
        "[[1]]",
        "$(A)",
        "{{ a }}",
        "9" * 30,
        "²",
        '"\\0"',
    )
    for _ in range(copies):
        word = choose.choice(words)
        yield text[: word.start()] + choose.choice(wrong) + text[word.end() :]
