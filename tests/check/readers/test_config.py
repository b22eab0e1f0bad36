import pytest

from matrix.check.readers.formats import read_document
from matrix.text.problem import InputError
from matrix.text.source import Source
from tests.check.readers.gitlab.helpers import read, read_file


def test_a_deepspeed_config_is_one_job_with_no_commands():
    document = read('{"train_batch_size": "auto", "optimizer": {"params": {"lr": 1.0e-3}}}')
    [job] = document.jobs
    values = job.configs[0].values
    assert (document.format, list(job.commands)) == ("config", [])
    assert not values["train_batch_size"].known
    assert values["optimizer.params.lr"].span.written == "1.0e-3"


def test_a_command_brings_the_config_that_it_names(write):
    write("ds.json", '{"train_batch_size": 64}')
    [job] = read_file(write("ci.yml", "job: {script: deepspeed t.py --deepspeed ds.json}")).jobs
    assert job.commands[0].configs[0].values["train_batch_size"].text == "64"


def test_broken_json_is_not_called_yaml():
    with pytest.raises(InputError, match="not valid JSON"):
        read_document(Source("ds.json", '{\n  // the batch\n  "train_batch_size": 64\n}\n'))
