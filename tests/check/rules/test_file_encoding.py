import pytest

from matrix.check.validator.validate import validate
from matrix.text.source import decode_source
from tests.matrices import MEGATRON, check, job, marked, only, sbatch

COMMAND = f"N=8\nsrun torchrun --nnodes 2 --nproc_per_node $N \\\n  {MEGATRON}"


def report(text, encoding="utf-8", name="train.sbatch"):
    return validate(decode_source(name, text.encode(encoding)))


@pytest.mark.parametrize(
    ("line_end", "encoding", "fault"),
    [("\r\n", "utf-8", "(CRLF)"), ("\n", "utf-8-sig", "(BOM)"), ("\n", "utf-16", "UTF-16")],
)
def test_a_batch_script_reads_the_same_with_a_warning(line_end, encoding, fault):
    saved = report(sbatch(COMMAND).replace("\n", line_end), encoding)
    assert fault in only(saved, "file-encoding", "warning").message
    [job] = saved.jobs
    assert (job.nodes, job.gpus_per_node, job.global_batch, str(job.lr)) == (2, 8, 256, "1e-4")


def test_slurm_does_not_see_other_files():
    assert not report(sbatch(COMMAND)).problems
    assert not report(f"torchrun --nproc_per_node 8 {MEGATRON}\r\n", name="train.sh").problems


def test_a_no_break_space_in_a_ci_job_s_script():
    text = "# pasted\xa0here\n" + job(script="sbatch\xa0run.sub", GBS=64, MBS=2, LR="1e-4")
    problem = only(check(text, ignore="unchecked"), "file-encoding", "warning")
    assert (problem.location.line, marked(problem)) == (3, "\xa0")
    assert not check(text.replace("sbatch\xa0", "sbatch ")).problems
