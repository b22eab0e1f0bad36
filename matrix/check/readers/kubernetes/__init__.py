"""Kubernetes manifests: Job, JobSet, PyTorchJob, TrainJob, MPIJob and Volcano."""
