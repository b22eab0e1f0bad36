"""The docs' tables of accuracy are the benchmarks' own. UPDATE_DOCS=1 refreshes them."""

import os
import re

import pytest

from benchmarks import memory, speed, speed_sweeps, tuning
from benchmarks.speed_runs import modern_runs, published_runs
from benchmarks.tables import markdown
from tests.conftest import ROOT

TABLES = {
    "memory": lambda: memory.tables(memory.score_rows()),
    "speed": lambda: [markdown(speed.kind_rows(published_runs() + modern_runs()))],
    "layouts": lambda: [speed_sweeps.table()],
    "tuning": lambda: [tuning.table()],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TABLES)
def test_the_page_gives_the_current_figures(name):
    path, current = ROOT / f"docs/{name}.md", TABLES[name]()
    page = path.read_text(encoding="utf-8")
    if os.environ.get("UPDATE_DOCS"):
        for table in current:
            page = re.sub(re.escape(table.splitlines()[0]) + r"(\n\|.*)+", table, page)
        path.write_text(page, encoding="utf-8")
    assert [table for table in current if table not in page] == []
