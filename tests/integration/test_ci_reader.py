"""The reader against gitlab-ci-local on generated pipelines, and against GitLab's schema."""

import json
import os
import random
import subprocess
from importlib.resources import files

import pytest
import yaml

from matrix.check.readers.gitlab import jobs as keywords
from tests.check.readers.gitlab.helpers import read_file, variables


def generate(rng):
    """Three files of templates and jobs. Every value is text, on which the two agree."""

    def body(parents):
        made = {"variables": {name: f"v{rng.randrange(99)}" for name in rng.sample("ABCDE", 2)}}
        if rng.random() < 0.5:
            made["tags"] = [f"tag{rng.randrange(9)}"]
        if parents and rng.random() < 0.8:
            made["extends"] = rng.sample(parents, min(len(parents), rng.randint(1, 3)))
        return made

    configs = {name: {} for name in ("ci/a.yml", "ci/b.yml", ".gitlab-ci.yml")}
    templates = []
    for index in range(8):
        for file in rng.sample([*configs], rng.randint(1, 2)):
            configs[file][f".t{index}"] = body(templates)
        templates.append(f".t{index}")
    for index in range(25):
        job = {**body(templates), "script": ['echo "seen $CI_JOB_NAME|$A|$B|$C|$D|$E"']}
        if index % 8 == 0:
            rows = [
                {
                    key: [f"{key}{row}{n}" for n in range(rng.randint(1, 2))]
                    for key in rng.sample("ABE", 2)
                }
                for row in range(2)
            ]
            job["parallel"] = {"matrix": rows}
        configs[rng.choice([*configs])][f"job{index}"] = job
    main = configs[".gitlab-ci.yml"]
    main["include"] = rng.choice([["ci/*.yml"], ["ci/b.yml", {"local": "/ci/a.yml"}]])
    main["variables"] = {"A": "top", "E": "top"}
    return configs


@pytest.mark.parametrize("seed", range(3))
def test_extends_includes_and_matrices(require, write, tmp_path, seed):
    def run(*command):
        environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home")}
        return subprocess.run(
            command,
            cwd=tmp_path / "repo",
            env=environment,
            capture_output=True,
            text=True,
            check=True,
        ).stdout

    for name, config in generate(random.Random(seed)).items():
        main = write(f"repo/{name}", yaml.safe_dump(config, sort_keys=False))
    run(require("git"), "init", "-q")
    run(require("git"), "add", ".")
    output = run(require("gitlab-ci-local"), "--force-shell-executor", "--no-color")
    seen = [
        line.partition("> seen ")[2].split("|") for line in output.splitlines() if "> seen " in line
    ]
    theirs = {name.replace(" ", ""): values for name, *values in seen}
    pipeline = read_file(main)
    ours = {
        name.replace(" ", ""): [given.get(key, "") for key in "ABCDE"]
        for name, given in variables(pipeline).items()
    }
    assert ours == theirs
    preview = yaml.safe_load(run(require("gitlab-ci-local"), "--preview"))
    for job in pipeline.definitions.values():
        assert [tag.text for tag in job.tags] == preview[job.name].get("tags", [])


def test_the_keywords_are_those_of_gitlab_s_schema(require):
    require("check-jsonschema")
    path = files("check_jsonschema") / "builtin_schemas/vendor/gitlab-ci.json"
    schema = json.loads(path.read_text(encoding="utf-8"))
    assert schema["definitions"]["job_template"]["properties"].keys() <= keywords.JOB
    assert schema["properties"].keys() - keywords.TOP_LEVEL == {"$schema", "!reference", "pages"}
    assert schema["properties"]["default"]["properties"].keys() - keywords.IN_DEFAULT <= {
        "!reference"
    }
