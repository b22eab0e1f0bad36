"""The Kubernetes back end. docs/kubernetes.md tells how its parts work together.

On the submitter's machine: `backend`, `submitter`, `manifests`, `kubectl`, `helper` and `mirror`.
Inside a job's pods: `pod`, `allocation` and `gang`.
"""
