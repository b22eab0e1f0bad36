"""Read runs as JSON, and print what Megatron-LM's own code makes of each of their phases.

Its parser and config classes, its learning rate scheduler, its sample counts, its shuffle and its
sampler are real. Only the steps in between are counted here, in place of a checkpoint.
"""

import json
import os
import sys
import typing
from contextlib import ExitStack, redirect_stdout
from types import SimpleNamespace
from unittest.mock import patch

import gpu_stand_ins
import numpy
import typing_extensions

gpu_stand_ins.install(("triton", "einops", "omegaconf"))
typing.override = typing_extensions.override  # all that it needs of Python 3.12

import megatron.core.datasets  # noqa: E402

# The compiled helper of the older release is built for this Python.
megatron.core.datasets.__path__.append(os.environ["OLDER_DATASETS"])

from megatron.core import utils  # noqa: E402
from megatron.core.datasets.gpt_dataset import GPTDataset  # noqa: E402
from megatron.core.datasets.utils import Split  # noqa: E402
from megatron.training import argument_utils, arguments, training  # noqa: E402
from megatron.training.checkpointing import _should_delete_previous_checkpoint  # noqa: E402
from megatron.training.datasets.data_samplers import MegatronPretrainingSampler  # noqa: E402
from packaging.version import Version  # noqa: E402


def configure(phase):
    os.environ.update(WORLD_SIZE=str(phase["gpus"]), CUDA_DEVICE_MAX_CONNECTIONS="1")
    sys.argv[1:] = [*phase["words"], "--no-rope-fusion"]
    args = arguments.validate_args(arguments.parse_args())
    args.padded_vocab_size = 1024
    config = argument_utils.pretrain_cfg_container_from_args(args)
    config.validate()
    config.finalize()
    return args, config


def place_in_data(state):
    """The samples that it asks of each split, and where in them its loaders start."""
    sizes, starts = [], []

    def provide(wanted):
        sizes.extend(wanted)
        return "train", "valid", "test"

    provide.is_distributed = True
    with (
        patch.object(training, "build_pretraining_data_loader", lambda _, at: starts.append(at)),
        patch.object(training, "broadcast_data_flags"),
        patch.object(training, "get_train_state", lambda: state),
    ):
        training.build_train_valid_test_data_loaders(provide)
    return sizes, starts


def first_sample(size, start):
    """Raises AssertionError if no samples are left."""
    return next(iter(MegatronPretrainingSampler(size, start, 1, 0, 1)))[0]


def shuffled_documents(size, corpus, seed):
    """Megatron's order of a corpus in which each document is one sample."""
    dataset = GPTDataset.__new__(GPTDataset)
    dataset.config = SimpleNamespace(
        **dict.fromkeys(
            ("defer_npy_index_mmap", "path_to_cache", "add_extra_token_to_sequence"), 0
        ),
        mock=True,
        sequence_length=2,
        random_seed=seed,
    )
    dataset.dataset = SimpleNamespace(sequence_lengths=numpy.full(corpus, 2, dtype=numpy.int32))
    dataset.indices = numpy.arange(corpus, dtype=numpy.int32)
    dataset.num_samples, dataset.index_split = size, Split.train
    documents, _, order = dataset._build_document_sample_shuffle_indices()
    return documents[order]


def learning_rates(config, state, steps_done):
    group = {}
    scheduler = training.get_optimizer_param_scheduler(SimpleNamespace(param_groups=[group]))
    rates = []
    for step in steps_done:
        samples = (step - state.iteration) * config.train.global_batch_size
        scheduler.num_steps = state.consumed_train_samples + samples
        scheduler.step(0)
        rates.append(group["lr"])
    return rates


def checkpoints_left(config, first, last):
    """Of those that this phase saves."""
    interval, retain = config.checkpoint.save_interval, config.checkpoint.save_retain_interval
    if not interval:
        return []
    saved = [*range((first // interval + 1) * interval, last, interval), last]
    return [
        step
        for step, following in zip(saved, [*saved[1:], 0], strict=True)
        if not (retain and _should_delete_previous_checkpoint(step, following, retain))
    ]


def train(phase, state):
    args, config = configure(phase)
    batch, first, evaluation = config.train.global_batch_size, state.iteration, config.validation
    last = min(config.train.train_iters, config.train.exit_interval or config.train.train_iters)
    with (
        patch.object(training, "get_args", lambda: args),
        patch.object(training, "get_run_config", lambda: config),
    ):
        (size, valid_size, _), (start, valid_start, _) = place_in_data(state)
        rates = learning_rates(config, state, phase["steps_done"])
        halfway = (last - first) // 2
        restarted = SimpleNamespace(**vars(state))
        restarted.iteration += halfway
        restarted.consumed_train_samples += halfway * batch
        (size_on_restart, *_), (start_on_restart, *_) = place_in_data(restarted)
    assert (size_on_restart, start_on_restart) == (size, start + halfway * batch)
    start = first_sample(size, start)
    if evaluation.eval_iters:
        first_sample(valid_size, valid_start)
        evaluations = last // evaluation.eval_interval - first // evaluation.eval_interval
        samples = evaluation.eval_iters * evaluation.eval_global_batch_size
        state.consumed_valid_samples += evaluations * samples
    state.iteration = last
    state.consumed_train_samples += (last - first) * batch
    end, model = start + (last - first) * batch, config.model.transformer
    corpus = phase.get("corpus")
    return {
        "global_batch": batch,
        "last_step": last,
        "learning_rates": rates,
        "data": args.data_path,
        "samples": [start, end, size],
        "documents": corpus and shuffled_documents(size, corpus, args.seed)[start:end].tolist(),
        "eval_iters": evaluation.eval_iters,
        "checkpoints": checkpoints_left(config, first, last),
        "model": {name: getattr(model, name) for name in phase.get("model", ())},
    }


def main():
    results = []
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(open(os.devnull, "w")))  # noqa: PTH123, SIM115
        # As on an H100 with Transformer Engine.
        stack.enter_context(patch.object(arguments, "get_device_arch_version", lambda: 9))
        stack.enter_context(patch("torch.cuda.get_device_capability", lambda *_: (9, 0)))
        stack.enter_context(patch.object(utils, "get_te_version", lambda: Version("2.15")))
        for run in json.load(sys.stdin):
            state = SimpleNamespace(iteration=0, consumed_train_samples=0, consumed_valid_samples=0)
            results.append([train(phase, state) for phase in run])
    print(json.dumps(results))


if __name__ == "__main__":
    main()
