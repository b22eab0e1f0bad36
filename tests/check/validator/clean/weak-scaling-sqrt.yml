# Square-root scaling, rounded by hand, with a batch for each node type.
.train: {script: sbatch run.sub, variables: {GRADIENT_STEPS: 1}}
lamb-dgx1-1node: {extends: .train, variables: {NNODES: 1, BATCHSIZE: 16, LR: 1e-3}}
lamb-dgx1-2nodes: {extends: .train, variables: {NNODES: 2, BATCHSIZE: 16, LR: 1.41e-3}}
lamb-dgx1-4nodes: {extends: .train, variables: {NNODES: 4, BATCHSIZE: 16, LR: 2e-3}}
lamb-dgx2-1node: {extends: .train, variables: {NNODES: 1, BATCHSIZE: 64, LR: 2.83e-3}}
lamb-dgx2-3nodes: {extends: .train, variables: {NNODES: 3, BATCHSIZE: 64, LR: 4.9e-3}}
