"""What each trainer does with its settings. Their names are data, in the catalog."""

from functools import cache

from matrix.catalog.trainers import Trainer
from matrix.trainers.behaviour import Behaviour
from matrix.trainers.bridge import Bridge
from matrix.trainers.deepspeed import DeepSpeed
from matrix.trainers.huggingface import HuggingFace
from matrix.trainers.megatron import Megatron
from matrix.trainers.nanogpt import NanoGpt
from matrix.trainers.nvidia_bert import NvidiaBert, NvidiaBertTensorFlow
from matrix.trainers.torchtitan import Torchtitan, TorchtitanRecipe

# By the `behaviour` of a catalog entry, which a trainer inherits from its `base`.
BEHAVIOURS: dict[str, type[Behaviour]] = {
    "": Behaviour,
    "bridge": Bridge,
    "deepspeed": DeepSpeed,
    "huggingface": HuggingFace,
    "megatron": Megatron,
    "nanogpt": NanoGpt,
    "nvidia-bert": NvidiaBert,
    "nvidia-bert-tf": NvidiaBertTensorFlow,
    "torchtitan": Torchtitan,
    "torchtitan-recipe": TorchtitanRecipe,
}


@cache
def behaviour_of(trainer: Trainer) -> Behaviour:
    return BEHAVIOURS[trainer.behaviour](trainer)
