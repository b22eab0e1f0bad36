spec:
  inputs:
    nodes: {type: number, default: 2}
    name: {default: gpt}
---
.shared:
  script: [module load cuda]
  variables:
    RATE: {value: "6e-4", expand: false}
$[[ inputs.name ]]-2nodes:
  script:
    - !reference [.shared, script]
    - |
      # --batch_size=1 was too slow
      torchrun --nnodes $[[ inputs.nodes ]] --nproc_per_node 8 train.py \
        --batch_size=10 --gradient_accumulation_steps=48 --learning_rate=$RATE
      python sample.py --batch_size=1
  variables: !reference [.shared, variables]
