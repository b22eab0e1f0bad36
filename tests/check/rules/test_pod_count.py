from tests.manifests import TRAIN, finding, findings, indexed_job, job_set, mpi_job, pytorch_job
from tests.matrices import marked

RULE = "pod-count"


def test_counting_only_the_workers():
    problem = finding(pytorch_job(f"torchrun --nnodes 3 {TRAIN}"), rule=RULE)
    assert (marked(problem), problem.hint) == ("3", "Master trains too: 1 Master + 3 Worker = 4")


def test_a_wrong_count_in_the_workers_command_alone():
    problem = finding(pytorch_job(worker_command=f"torchrun --nnodes 2 {TRAIN}"), rule=RULE)
    assert problem.hint == "this is the command of Worker"


def test_world_size_counts_nodes_only_until_the_processes_are_a_number():
    command = f"torchrun --nnodes $WORLD_SIZE {TRAIN}"
    assert findings(pytorch_job(command)) == []
    problem = finding(pytorch_job(command, spec="nprocPerNode: '8'"), rule=RULE)
    assert problem.message == "torchrun is told 32 nodes, but the job has 4"
    assert "WORLD_SIZE is the pods times nprocPerNode" in problem.hint


def test_a_batch_that_is_worked_out_from_the_workers():
    command = "torchrun " + TRAIN.replace("192", "$((NNODES * 64))")
    text = pytorch_job(command, more="env: [{name: NNODES, value: '3'}], ")
    assert marked(finding(text, rule=RULE, severity="warning")) == "3"
    assert findings(text, "value: '3'", "value: '4'") == []


def test_a_job_sets_replicas_multiply_its_pods():
    problem = finding(job_set(replicas=3), rule=RULE)
    assert problem.hint == "a JobSet has replicas x parallelism = 3 x 4 pods"


def test_parallelism_below_completions():
    assert marked(finding(indexed_job(), "parallelism: 4", "parallelism: 2", rule=RULE)) == "2"
    assert "lets 1 run" in finding(indexed_job(), "parallelism: 4", "", rule=RULE).message


def test_the_runs_of_a_sweep_may_wait_for_each_other():
    sweep = indexed_job(f"torchrun --nproc_per_node 8 {TRAIN} --seed $JOB_COMPLETION_INDEX")
    assert findings(sweep, "parallelism: 4", "parallelism: 2") == []


def test_more_ranks_than_slots():
    assert "the job has 4 slots" in finding(mpi_job(slots=1), rule=RULE).message
    assert findings(mpi_job(slots=1), "mpirun", "mpirun --oversubscribe") == []
