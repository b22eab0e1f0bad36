# Every job inherits the training variables, and some have a batch size of their own.
stages: [lint, test, train, deploy]
variables: {LR: "6e-3", GRADIENT_STEPS: "4", BATCHSIZE: "64", NNODES: "1"}
default: {image: "python:3.12"}
lint: {stage: lint, script: ruff check .}
unit: {stage: test, script: pytest --batch_size 2}
migrate-database: {stage: deploy, script: ./migrate.sh, variables: {BATCH_SIZE: "1000"}}
deploy: {stage: deploy, script: ./upload.sh, needs: [train-dgx1-n2], when: manual}
pages: {stage: deploy, script: mkdocs build, artifacts: {paths: [public]}}
train-dgx1-n1: {stage: train, script: sbatch run.sub}
train-dgx1-n2: {stage: train, script: sbatch run.sub, variables: {NNODES: "2", BATCHSIZE: "32"}}
