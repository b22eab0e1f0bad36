import pytest

from matrix.catalog.models import all_models
from matrix.plan.estimate.parameters import count_parameters

# With the pretraining head; GoogLeNet with its two side classifiers.
REAL = {
    "bert-base": 109_514_298,
    "bert-large": 335_174_458,
    "gpt2": 124_439_808,
    "gpt2-medium": 354_823_168,
    "gpt2-large": 774_030_080,
    "gpt2-xl": 1_557_611_200,
    "xlnet-base": 116_750_336,
    "xlnet-large": 360_300_800,
    "llama2-7b": 6_738_415_616,
    "llama2-13b": 13_015_864_320,
    "llama2-70b": 68_976_648_192,
    "llama3-8b": 8_030_261_248,
    "llama3-70b": 70_553_706_496,
    "llama3-405b": 405_853_388_800,
    "qwen3-8b": 8_190_735_360,
    "qwen3-30b-a3b": 30_532_122_624,
    "qwen3-235b-a22b": 235_093_634_560,
    "mixtral-8x7b": 46_702_792_704,
    "mixtral-8x22b": 140_620_634_112,
    "deepseek-v3": 671_026_404_352,
    "gpt-oss-120b": 116_829_149_760,
    "googlenet": 13_378_280,
    "resnet-50": 25_557_032,
    "resnet-152": 60_192_808,
}


@pytest.mark.parametrize("model", all_models(), ids=lambda model: model.name)
def test_counts_match_the_real_models(model):
    assert count_parameters(model) == REAL[model.name]
