.t: {script: sbatch run.sub, tags: [dgx-2], variables: {GRADIENT_STEPS: "512"}}
phase1: {extends: .t, variables: {NNODES: "1", BATCHSIZE: "4096", LR: "6e-3", PHASE: "1"}}
phase2: {extends: .t, variables: {NNODES: "4", BATCHSIZE: "512", LR: "4e-3", PHASE: "2"}}
