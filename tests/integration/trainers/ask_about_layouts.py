"""Read layouts as JSON, and print what a trainer's own code makes of each, or why it refuses.

All ranks but the first are faked, so that no GPU is needed.
"""

import contextlib
import json
import sys
from itertools import product
from types import SimpleNamespace
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch.distributed.pipelining import PipelineStage
from torch.testing._internal.distributed.fake_pg import FakeStore

REFUSALS = (AssertionError, ValueError, RuntimeError)


class Accepted(Exception):
    """Ends a function once its checks are behind it."""


def ask_megatron(case):
    from megatron.core import parallel_state
    from megatron.core.num_microbatches_calculator import ConstantNumMicroBatchesCalculator
    from megatron.core.pipeline_parallel import schedules
    from megatron.core.process_groups_config import ProcessGroupCollection
    from megatron.core.transformer.moe.moe_layer import BaseMoELayer
    from megatron.core.transformer.transformer_block import get_num_layers_to_build
    from megatron.core.transformer.transformer_config import TransformerConfig
    from megatron.core.utils import get_batch_on_this_cp_rank

    vpp = case.vpp if case.vpp > 1 else None
    sizes = {
        "tensor_model_parallel_size": case.tp,
        "pipeline_model_parallel_size": case.pp,
        "virtual_pipeline_model_parallel_size": vpp,
        "context_parallel_size": case.cp,
        "expert_model_parallel_size": case.ep,
        "expert_tensor_parallel_size": case.etp,
    }
    config = TransformerConfig(
        **sizes,
        num_layers=case.layers,
        hidden_size=case.hidden,
        num_attention_heads=case.heads,
        num_query_groups=case.kv_heads,
        num_moe_experts=case.experts or None,
        add_bias_linear=False,
        sequence_parallel=case.tp > 1,
        pipeline_dtype=torch.bfloat16,
        pipeline_model_parallel_layout=case.stages,
    )
    parallel_state.destroy_model_parallel()
    parallel_state.initialize_model_parallel(**sizes, create_gloo_process_groups=False)
    dp = parallel_state.get_data_parallel_world_size()
    batches = ConstantNumMicroBatchesCalculator(case.global_batch, case.micro_batch, dp, False, 0)
    get_batch_on_this_cp_rank({"tokens": torch.zeros(1, case.seq_len)})
    if case.experts:
        BaseMoELayer.__abstractmethods__ = frozenset()
        BaseMoELayer(config, 1, ProcessGroupCollection.use_mpu_process_groups(["ep", "tp"]))
    stage_layers = []
    for chunk, rank in product(range(case.vpp), range(case.pp)):
        parallel_state.set_pipeline_model_parallel_rank(rank)
        stage_layers.append(get_num_layers_to_build(config, chunk if vpp else None))
    if vpp:
        chunk = torch.nn.Module()
        chunk.config = config
        with (
            patch.object(schedules, "get_model_type", side_effect=Accepted),
            patch.object(torch, "zeros"),  # it makes a counter on the GPU
            contextlib.suppress(Accepted),
        ):
            schedules.forward_backward_pipelining_with_interleaving(
                forward_step_func=None,
                data_iterator=[None] * vpp,
                model=[chunk] * vpp,
                num_microbatches=batches.get(),
                seq_length=case.seq_len,
                micro_batch_size=case.micro_batch,
            )
    return {"dp": dp, "gradient_steps": batches.get(), "stage_layers": stage_layers}


def ask_torchtitan(case):
    from torchtitan.config import JobConfig
    from torchtitan.distributed import ParallelDims, parallel_dims, pipeline_parallel

    dims = ParallelDims(
        case.dp_replicate, -1, case.cp, case.tp, case.pp, case.ep, case.etp or 1, case.gpus
    )
    with patch.object(parallel_dims, "device_type", "cpu"):
        dims.build_mesh()
    dp = dims.dp_replicate * dims.dp_shard
    # Its Trainer and each model's parallelize function hold these three, and cannot run here.
    assert case.seq_len % dims.seq_len_divisor == 0
    assert dims.fsdp_enabled or not dims.dp_replicate_enabled or dp == case.gpus
    assert case.global_batch % (case.micro_batch * dp) == 0
    steps = case.global_batch // (case.micro_batch * dp)
    if not dims.pp_enabled:
        return {"dp": dp, "gradient_steps": steps, "stage_layers": [case.layers]}

    config, stage_layers = JobConfig(), []
    config.training.local_batch_size = case.global_batch // dp
    config.parallelism.pipeline_parallel_degree = case.pp
    config.parallelism.pipeline_parallel_microbatch_size = case.micro_batch
    config.parallelism.pipeline_parallel_schedule = "Interleaved1F1B" if case.vpp > 1 else "1F1B"
    if case.vpp > 2:
        config.parallelism.pipeline_parallel_layers_per_stage = -(
            -(case.layers + 2) // (case.pp * case.vpp)
        )

    def split(model, mesh, schedule, device, names):
        stage_layers.extend(sum(name.startswith("layers.") for name in each) for each in names)
        assert len(names) == case.pp * case.vpp
        stages = [
            PipelineStage(model, index, len(names), device, group=mesh.get_group())
            for index in range(0, len(names), case.pp)
        ]
        return stages, []

    with patch.object(pipeline_parallel, "pipeline_module_split", split):
        shape, cpu = SimpleNamespace(n_layers=case.layers), torch.device("cpu")
        schedule, *_ = pipeline_parallel.pipeline_llm(
            torch.nn.Module(), dims, config, cpu, shape, None, len
        )
    return {"dp": dp, "gradient_steps": schedule._n_microbatches, "stage_layers": stage_layers}


def main():
    ask = {"megatron": ask_megatron, "torchtitan": ask_torchtitan}[sys.argv[1]]
    if ask is ask_torchtitan:
        import gpu_stand_ins

        # torchtitan.protocols is imported only for annotations.
        gpu_stand_ins.install((*gpu_stand_ins.ABSENT, "torchtitan.protocols"))
    answers = []
    for case in json.load(sys.stdin):
        dist.init_process_group("fake", rank=0, world_size=case["gpus"], store=FakeStore())
        try:
            answers.append(ask(SimpleNamespace(**case)))
        except REFUSALS as refusal:
            answers.append({"refused": repr(refusal)})
        dist.destroy_process_group()
    print(json.dumps(answers))


if __name__ == "__main__":
    main()
