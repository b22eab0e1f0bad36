# Three rates on one size, beside a scaling study at the first of them.
.t: {script: sbatch run.sub, tags: [dgx1], variables: {GRADIENT_STEPS: 1, LR: 1e-4}}
run-1: {extends: .t, variables: {NNODES: 1, BATCHSIZE: 64}}
run-2: {extends: .t, variables: {NNODES: 1, BATCHSIZE: 64, LR: 3e-4}}
run-3: {extends: .t, variables: {NNODES: 1, BATCHSIZE: 64, LR: 1e-3}}
run-4: {extends: .t, variables: {NNODES: 2, BATCHSIZE: 32}}
run-5: {extends: .t, variables: {NNODES: 4, BATCHSIZE: 16}}
run-6: {extends: .t, variables: {NNODES: 8, BATCHSIZE: 8}}
