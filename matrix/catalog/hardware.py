"""GPUs and node types."""

import re
from dataclasses import dataclass
from functools import cache

from matrix.catalog.lookup import entries, find_entry
from matrix.core.precision import number_format

PCIE_GBS = 32  # PCIe 4.0 x16, in one direction
# nvidia-smi and rocm-smi put these before a GPU's name.
_BRANDS = re.compile(r"^((nvidia|tesla|geforce|amd|radeon|instinct)[ _-]+)+", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Gpu:
    """A GPU's memory and peaks: dense, with fp32 accumulation, and None for a format it lacks."""

    name: str
    memory_mib: int  # usable, which is below the marketed size
    bandwidth_gbs: float
    fp32_tflops: float
    tf32_tflops: float | None = None
    fp16_tflops: float | None = None
    bf16_tflops: float | None = None
    fp8_tflops: float | None = None
    mxfp8_tflops: float | None = None
    tensor_cores: bool = True
    matmul_share: float = 0.8  # its best bf16 product over the peak; default: NVIDIA's median
    fp8_matmul_share: float | None = None  # the same in fp8; default: as in bf16
    vendor: str = ""
    caveat: str = ""  # a figure here that is assumed, not published
    source: str = ""

    def peak_tflops(self, precision: str) -> float | None:
        peak: float | None = getattr(self, f"{number_format(precision)}_tflops")
        return peak

    def peak_flops(self, precision: str) -> float:
        """The peak in FLOP/s. A GPU that lacks the format computes in fp32."""
        return 1e12 * (self.peak_tflops(precision) or self.fp32_tflops)

    @property
    def series(self) -> str:
        """Its name without the variant: `A100` for every A100."""
        return self.name.partition("-")[0].upper()

    @property
    def has_flash_attention(self) -> bool:
        # FlashAttention 2 starts with the generation that brought bf16.
        return self.bf16_tflops is not None


@dataclass(frozen=True, slots=True)
class NodeType:
    name: str
    gpu: Gpu
    gpus: int
    # A node that states no links gets modest ones: PCIe, and one 100 Gb/s NIC.
    intra_node_gbs: float = PCIE_GBS  # per GPU, one direction
    inter_node_gbit: float = 100  # per node
    cpu_cores: int | None = None
    caveat: str = ""
    source: str = ""
    nvlink_gpus: int | None = None  # the GPUs that intra_node_gbs joins, if not one node's

    @property
    def domain_gpus(self) -> int:
        """The GPUs in one fast domain, which may span nodes."""
        return self.nvlink_gpus or self.gpus


@cache
def find_gpu(name: str) -> Gpu:
    found, fields = find_entry("gpus", "GPU", _BRANDS.sub("", name))
    return Gpu(found, **fields)


@cache
def find_node_type(name: str) -> NodeType:
    found, fields = find_entry("node_types", "node type", name)
    return NodeType(found, **{**fields, "gpu": find_gpu(fields["gpu"])})


def all_gpus() -> list[Gpu]:
    return [find_gpu(name) for name in entries("gpus")]


def all_node_types() -> list[NodeType]:
    return [find_node_type(name) for name in entries("node_types")]


def node_of(gpu: Gpu, gpus: int) -> NodeType:
    """A node of `gpus` such GPUs, with the links of the catalog's node for that GPU, if any."""
    for node in all_node_types():
        if node.gpu.name == gpu.name:
            links = node.intra_node_gbs, node.inter_node_gbit
            return NodeType(node.name, gpu, gpus, *links, nvlink_gpus=node.nvlink_gpus)
    return NodeType(gpu.name, gpu, gpus)
