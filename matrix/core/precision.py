"""What each precision means in bytes, and which of a GPU's peaks it runs at."""

from typing import NamedTuple

FP32_BYTES = 4
HALF_BYTES = 2
GRADIENT_BYTES = {"fp32": FP32_BYTES, "bf16": HALF_BYTES}  # by a spec's grad_precision
NUMBER_FORMATS = ("fp32", "tf32", "fp16", "bf16", "fp8", "mxfp8")  # a GPU has a peak for each


class Precision(NamedTuple):
    number_format: str  # what matrix products run in, and so the peak to use
    activation_bytes: int  # of the values that matrix products take and give
    weight_bytes: int  # of the weights as they are stored
    master_weights: bool = False  # the optimizer keeps an fp32 copy
    autocast: bool = False  # fp32 weights are cast for each product

    @property
    def is_half(self) -> bool:
        return self.activation_bytes == HALF_BYTES

    @property
    def is_fp8(self) -> bool:
        return self.number_format in ("fp8", "mxfp8")

    @property
    def has_bf16_weights(self) -> bool:
        return self.value_format == "bf16" and not self.autocast

    @property
    def value_format(self) -> str:
        """What attention and the head run in, and values are stored in."""
        return "bf16" if self.is_fp8 else self.number_format


PRECISIONS = {
    "fp32": Precision("fp32", 4, 4),
    "tf32": Precision("tf32", 4, 4),
    "amp-fp16": Precision("fp16", 2, 4, autocast=True),
    "amp-bf16": Precision("bf16", 2, 4, autocast=True),
    "mixed-fp16": Precision("fp16", 2, 2, master_weights=True),
    "mixed-bf16": Precision("bf16", 2, 2, master_weights=True),
    "pure-bf16": Precision("bf16", 2, 2),
    # mixed-bf16, but the layers' linear products round their operands to 8 bits.
    "fp8": Precision("fp8", 2, 2, master_weights=True),
    "mxfp8": Precision("mxfp8", 2, 2, master_weights=True),
}


def number_format(precision: str) -> str:
    """The format of a precision, as `bf16` of `mixed-bf16`. A format is returned as it is."""
    return PRECISIONS[precision].number_format if precision in PRECISIONS else precision
