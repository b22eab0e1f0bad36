import json
import re
import textwrap

import pytest
import yaml

from tests.conftest import ROOT
from tests.manifests import (
    JOIN,
    SERVICE,
    TRAIN,
    finding,
    findings,
    indexed_job,
    job_set,
    mpi_job,
    pod,
    pytorch_job,
    report_of,
    sizes,
    train_job,
    volcano_job,
    with_a_wrong_value,
)
from tests.matrices import marked

KINDS = [indexed_job, job_set, pytorch_job, train_job, mpi_job, volcano_job]
HELM = """\
{{- if .Values.enabled }}
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: {{ include "chart.name" . }}-gpt
  labels:
    {{- toYaml .Values.labels | nindent 4 }}
  annotations:
    networks: |
          {{- if .Values.rdma }}
      [rdma]
          {{- end }}
spec:
  pytorchReplicaSpecs:
    Worker:
      replicas: {{ .Values.nodes }}
      template:
        spec:
          containers:
            - name: pytorch
              image: "{{ .Values.image | default "trainer" }}"
              resources: {limits: {nvidia.com/gpu: 8}}
              command:
                - torchrun
                - --nnodes={{ .Values.nodes }}
                - --nproc_per_node=8
                - pretrain_gpt.py
                - --micro-batch-size=2
                {{- if .Values.large }}
                - --global-batch-size=1000
                {{- else }}
                - --global-batch-size=100
                {{- end }}
                - --lr=1e-4
{{- end }}
"""
SAMPLES = [*(kind() for kind in KINDS), HELM]  # the fuzzer starts from these too


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_gives_its_size_and_batch(kind):
    report = report_of(kind())
    assert (sizes(report), report.problems) == ([(4, 8, 192)], ())


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_gets_the_checks_of_a_script(kind):
    assert marked(finding(kind(), "192", "200", rule="batch-split")) == "200"


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: textwrap.indent(text, "  "),
        lambda text: f"---\n# a comment\n{text}---\n",
        lambda text: json.dumps(yaml.safe_load(text), indent=2),
        lambda text: yaml.dump(
            {"apiVersion": "v1", "kind": "List", "items": [yaml.safe_load(text)]}
        ),
    ],
)
def test_however_it_is_saved(saved):
    report = report_of(saved(pytorch_job()))
    assert (sizes(report), report.problems) == ([(4, 8, 192)], ())


def test_more_ranks_than_gpus():
    problem = finding(pytorch_job(spec="nprocPerNode: '16'"), rule="allocation")
    assert problem.message == "torchrun starts 16 ranks a node on 8 GPUs"


def test_torchrun_starts_one_rank_unless_it_is_told_otherwise():
    text = indexed_job(f"torchrun {JOIN} {TRAIN}")
    assert "1 rank a node on 8" in finding(text, rule="allocation", severity="warning").message
    told = indexed_job(
        f"torchrun {JOIN} {TRAIN}", "env: [{name: PET_NPROC_PER_NODE, value: '8'}], "
    )
    assert sizes(report_of(told)) == [(4, 8, 192)]


def test_mpirun_need_not_use_every_gpu():
    [uneven] = report_of(mpi_job(ranks=6)).to_json()["jobs"]
    assert (uneven["nodes"], uneven["dp"]) == (None, 6)
    assert sizes(report_of(mpi_job(), "-np 32", "")) == [(4, 8, 192)]
    assert sizes(report_of(mpi_job(slots=4), "-np 32", "")) == [(4, None, 192)]


def test_the_kubelet_expands_only_the_variables_that_are_set():
    env = "env: [{name: A, value: '19'}, {name: B, value: $(A)2}, {name: C, value: $$(A)}], "
    words = "torchrun, pretrain_gpt.py, --micro-batch-size=2, --global-batch-size=$(B)"
    text = pytorch_job("COMMAND", more=env).replace("bash, -c, 'COMMAND'", words)
    assert sizes(report_of(text)) == [(4, 8, 192)]
    for name in "CD":
        assert sizes(report_of(text, "=$(B)", f"=$({name})")) == [(4, 8, None)]


def test_a_config_map_of_the_same_file_gives_variables_and_scripts():
    script = f"torchrun {TRAIN}".replace("192", "$BATCH")
    data = json.dumps({"BATCH": "200", "run.sh": script})
    config_map = f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: run}}\ndata: {data}\n---\n"
    text = config_map + pytorch_job(
        "bash /run/run.sh", more="envFrom: [configMapRef: {name: run}], "
    )
    volume = ("volumes: [", "volumes: [{name: run, configMap: {name: run}}, ")
    mount = ("volumeMounts: [", "volumeMounts: [{name: run, mountPath: /run}, ")
    problem = finding(text, *volume, *mount, rule="batch-split")
    assert (problem.location.line, "200" in marked(problem)) == (4, True)


def test_variables_from_elsewhere_may_tell_torchrun_anything():
    text = indexed_job(
        f"torchrun --master_addr gpt-0.gpt {TRAIN}", "envFrom: [configMapRef: {name: a}], "
    )
    assert findings(text) == []


def test_a_job_may_be_one_part_of_a_run():
    join = "--nnodes 4 --node_rank 0 --master_addr first"
    alone = ("completionMode: Indexed", "", "completions: 4", "", "parallelism: 4", "")
    report = report_of(indexed_job(), JOIN, join, *alone)
    assert (sizes(report), report.problems) == ([(4, 8, 192)], ())


def test_the_roles_of_a_job_set_that_need_no_others_are_separate_jobs():
    command = f"torchrun --standalone --nproc_per_node 8 {TRAIN}"
    second = f"    - {{name: small, template: {{spec: {{template: {pod(command)}}}}}}}\n"
    report = report_of(job_set() + second)
    assert sizes(report) == [(4, 8, 192), (1, 8, 192)]
    assert [job.name for job in report.jobs] == ["job.yaml: gpt-w", "job.yaml: gpt-small"]


def test_the_image_decides_how_many_gpus_train():
    report = report_of(pytorch_job("COMMAND"), ", command: [bash, -c, 'COMMAND']", "")
    assert sizes(report) == [(4, None, None)]
    assert "the command that trains is not in this file" in [p.message for p in report.problems]


@pytest.mark.parametrize(
    "blank", ["$N", "${N}", "{{ n }}", "{{ .Values.n | int }}", "<your count>"]
)
def test_a_placeholder_is_unknown_and_not_wrong(blank):
    changes = ("replicas: 3", f"replicas: {blank}", "gpu: 8", f"gpu: {blank}", "192", blank)
    report = report_of(pytorch_job(), *changes)
    assert sizes(report) == [(None, None, None)]
    assert {problem.rule for problem in report.problems} == {"unchecked"}


def test_a_helm_template_settles_only_what_no_condition_decides():
    report = report_of(HELM)
    [job] = report.to_json()["jobs"]
    assert (job["nodes"], job["micro_batch"], job["global_batch"]) == (None, 2, None)
    assert {problem.rule for problem in report.problems} == {"unchecked"}
    problem = finding(HELM, "per_node=8", "per_node=16", rule="allocation")
    assert (problem.location.line, marked(problem)) == (26, "16")


def test_a_template_that_does_not_parse_says_what_to_do():
    [problem] = report_of(HELM, "    Worker:", "    Worker: ]").problems
    assert (problem.location.line, "helm template" in problem.hint) == (15, True)


def test_a_comment_silences_a_rule_for_one_object():
    wrong = pytorch_job().replace("192", "200")
    silenced = "# jobmatrix: ignore batch-split\n" + wrong.replace("{name: gpt}", "{name: other}")
    assert finding(f"{wrong}---\n{silenced}", rule="batch-split").job == "job.yaml: gpt"


def test_fixes_leave_a_manifest_alone():
    assert report_of(pytorch_job(), "192", '"1,920"', fix=True).changes == ()


def test_a_hook_is_silent_on_manifests_that_do_not_train(jobmatrix, write):
    files = {
        "service.yaml": SERVICE,
        "migrate.yaml": indexed_job("./manage.py migrate").replace("restartPolicy: Never, ", ""),
        "deployment.yaml": "apiVersion: apps/v1\nkind: Deployment\nspec: {{ .Values.a }}: ]\n",
        "values.yaml.j2": "{% if a %}\nb: {{ c }}\n{% endif %}\n",
    }
    result = jobmatrix("validate", "--changed", *(write(*each) for each in files.items()))
    assert (result.status, result.out) == (0, "")


def test_the_search_and_the_hook_find_templates(jobmatrix, write):
    write("jobs/gpt.yaml.j2", pytorch_job().replace("192", "200"))
    assert "[batch-split]" in jobmatrix("validate", "jobs").out
    hook = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())[0]
    assert re.search(hook["files"], "jobs/gpt.yaml.j2")


def test_the_manifests_of_a_folder_are_compared(jobmatrix, write):
    for nodes in (2, 3, 4, 6):
        text = pytorch_job().replace("replicas: 3", f"replicas: {nodes - 1}")
        write(f"jobs/gpt_{nodes}nodes.yaml", text.replace("192", "384" if nodes == 3 else "192"))
    [problem] = jobmatrix("validate", "jobs", "--format", "json").json["problems"]
    assert (problem["rule"], problem["file"]) == ("global-batch", "jobs/gpt_3nodes.yaml")


@pytest.mark.parametrize("text", SAMPLES, ids=range(len(SAMPLES)))
def test_a_value_of_the_wrong_shape_causes_no_traceback(text):
    for damaged in with_a_wrong_value(text, 40):
        assert all(problem.location for problem in report_of(damaged).problems), damaged


def test_a_lone_batch_size_flag_does_not_make_a_program_nanogpt():
    nanogpt = pytorch_job("torchrun train.py --batch_size=12 --gradient_accumulation_steps=64")
    report = report_of(f"{nanogpt}---\n{mpi_job()}", TRAIN, "benchmark.py --batch_size=64")
    assert [job["micro_batch"] for job in report.to_json()["jobs"]] == [12, None]
