import pytest

from matrix.check.readers.gitlab.values import type_plain


@pytest.mark.parametrize(
    ("written", "received"),
    {
        "6e-3": "6e-3",
        "6.0e3": "6.0e3",
        "6.0e-3": "0.006",
        "1.0e-5": "1.0e-05",
        "1.10": "1.1",
        "010": "8",
        "08": "08",
        "0x1f": "31",
        "1_024": "1024",
        "1,024": "1024",
        "yes": "true",
        "Off": "false",
        "1:30": "5400",
        "04:00:00": "14400",
        ":gpu": "gpu",
        ".": ".",
    }.items(),
)
def test_what_the_job_receives(written, received):
    assert type_plain(written).text == received
