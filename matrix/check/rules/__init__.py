"""The rules of `validate`, each in a module of its own. docs/rules.md describes them.

A rule has a NAME, the kind of INPUT that it needs, and a generator of problems:
`check(matrix)` for "jobs", and `check(document, matrix)` for a format or for "any". Rules that are
checked together share a module, which has their NAMES.
"""

from types import ModuleType

from matrix.check.rules import (
    batch_split,
    conflicting_setting,
    file_encoding,
    gitlab_limit,
    global_batch,
    invalid_job,
    invalid_manifest,
    invalid_value,
    job_order,
    launch,
    layout,
    learning_rate,
    memory,
    missing_setting,
    misspelled_variable,
    name_mismatch,
    no_majority,
    no_training_job,
    node_type,
    phase_order,
    pod_count,
    pod_mismatch,
    pod_processes,
    pod_rendezvous,
    pod_restart,
    pod_storage,
    precision,
    repeated_keys,
    schedule,
    spec_jobs,
    unchecked,
    unquoted_value,
    unresolved,
    unsupported,
)

# In each list causes come before their effects, since only the first error on a topic is told.
FILE_RULES = (
    file_encoding,
    unresolved,
    repeated_keys,
    unquoted_value,
    invalid_job,
    job_order,
    gitlab_limit,
    invalid_manifest,
    pod_count,
    pod_mismatch,
    pod_rendezvous,
    pod_processes,
    pod_restart,
    pod_storage,
)
JOB_RULES = (
    no_training_job,
    node_type,
    misspelled_variable,
    missing_setting,
    invalid_value,
    conflicting_setting,
    launch,
    name_mismatch,
    phase_order,
    layout,
    batch_split,
    global_batch,
    learning_rate,
    no_majority,
    schedule,
    precision,
    unsupported,
    memory,
    spec_jobs,
    unchecked,
)


def names_of(*modules: ModuleType) -> tuple[str, ...]:
    return tuple(name for each in modules for name in getattr(each, "NAMES", None) or [each.NAME])


NAMES = names_of(*FILE_RULES, *JOB_RULES)
