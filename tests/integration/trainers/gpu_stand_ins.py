"""Lets a trainer's own configuration code be imported on a machine without GPUs or data sets."""

import importlib.abc
import importlib.machinery
import sys
from dataclasses import make_dataclass

# These look for the absent packages themselves, and must not find the stand-ins.
import torch._dynamo
import torch._inductor.config
import torch.distributed.pipelining

ABSENT = (
    *("triton", "attn_gym", "einops", "torchvision", "torch_checkpointing"),
    *("datasets", "grain", "torchdata", "renderers", "torch.utils.tensorboard", "wandb"),
)


class AnyName(type):
    def __getattr__(cls, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return AnyName(name, (Anything,), {})

    def __getitem__(cls, key):
        return cls


class Anything(metaclass=AnyName):
    def __init__(self, *args, **kwargs):
        pass

    def __call__(self, *args, **kwargs):
        return self


class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, absent):
        self.absent = absent

    def find_spec(self, name, path, target=None):
        if any(f"{name}.".startswith(f"{package}.") for package in self.absent):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def exec_module(self, module):
        module.__version__ = "99.0.0"
        module.CUDAOptions = make_dataclass("CUDAOptions", [])  # Megatron reads triton's fields
        module.__getattr__ = lambda name: getattr(Anything, name)


def install(absent=ABSENT):
    sys.meta_path.insert(0, Finder(absent))
    # torchtitan 0.4 imports names for its GPU pipeline from a later PyTorch.
    torch.distributed.pipelining.__getattr__ = lambda name: getattr(Anything, name)
