"""The Kubernetes back end. docs/kubernetes.md tells how its parts work together.

On the submitter's machine: `backend`, `submitter`, `manifests`, `chains`, `survey` and `kubectl`.
Between that machine and the volume: `helper` and `mirror`.
Inside a job's pods: `pod`, `allocation` and `gang`.
"""
