"""The test cluster runs what a training job needs."""

INDEXED_JOB = """
apiVersion: v1
kind: Service
metadata: {name: pair}
spec:
  clusterIP: None
  selector: {batch.kubernetes.io/job-name: pair}
---
apiVersion: batch/v1
kind: Job
metadata: {name: pair}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      subdomain: pair
      volumes: [{name: shared, persistentVolumeClaim: {claimName: shared}}]
      containers:
        - name: main
          image: ignored
          resources: {limits: {nvidia.com/gpu: 2}}
          volumeMounts: [{name: shared, mountPath: /mnt}]
          command: [sh, -ec]
          args: ['getent hosts $HOSTNAME.pair; echo $HOSTNAME >/mnt/$JOB_COMPLETION_INDEX']
"""


def test_an_indexed_job_runs_a_named_pod_for_each_index(cluster):
    cluster.kubectl("create", "--filename=-", input=INDEXED_JOB)
    assert cluster.wait_for_job("pair") == "Complete"
    assert [(cluster.claim / index).read_text() for index in "01"] == ["pair-0\n", "pair-1\n"]
    logs = cluster.kubectl("logs", "--selector=batch.kubernetes.io/job-name=pair")
    assert "pair-1.pair.default.svc.cluster.local" in logs
