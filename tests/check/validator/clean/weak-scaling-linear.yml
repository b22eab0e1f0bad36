# The batch per GPU is fixed, and the rate grows with the global batch.
.train:
  tags: [dgx-a100]
  script: torchrun --nnodes $NNODES train.py
  variables: {MICRO_BATCH: "32", GRADIENT_STEPS: "1"}
resnet-50-1: {extends: .train, variables: {NNODES: "1", LR: "0.1"}}
resnet-50-2: {extends: .train, variables: {NNODES: "2", LR: "0.2"}}
resnet-50-4: {extends: .train, variables: {NNODES: "4", LR: "0.4"}}
resnet-50-32: {extends: .train, variables: {NNODES: "32", LR: "3.2"}}
