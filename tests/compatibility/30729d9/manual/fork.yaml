name: fork
trainer:
  base: megatron
  settings:
    micro_batch: {variable: MICRO, flag: --micro-batch-size}
node_types: {DGXH100: {nodes: [2]}}
phases: [{name: "1", global_batch: 256, lr: 3e-4, max_micro_batch: 2}]
