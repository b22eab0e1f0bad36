"""The Kubernetes back end. docs/architecture.md explains its design.

These modules run on the machine that submits:

    backend     reports the jobs' states, and cancels them
    submitter   creates the Jobs
    manifests   builds and reads one job's manifest
    chains      merges jobs that can share their pods, and suspends those that must wait
    survey      works out each job's state from the cluster's Jobs and pods
    kubectl     calls kubectl

These reach the volume from a machine that does not mount it:

    helper      runs one task in a short-lived pod
    mirror      keeps a local copy of a submission's logs and records

These run inside a job's pods:

    pod         is each pod's first process
    allocation  lets the supervisor in pod 0 start processes in every pod
    gang        names the files through which the pods work together
"""
