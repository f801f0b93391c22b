"""The benchmark's models, with random weights, built from their configurations with no download.

Each function makes its model and inputs on the default device. `small` cuts depth and batch,
so that a CPU gets through them. Libraries are imported where used, for each takes seconds.
"""

import torch

from .saved import FirstOutput, Inputs

Example = tuple[torch.nn.Module, Inputs]


def _with_tokens(model: torch.nn.Module, batch: int, length: int, small: bool) -> Example:
    tokens = torch.randint(30_000, (2, 32) if small else (batch, length))
    return FirstOutput(model, "input_ids"), (tokens,)


def _images(small: bool) -> Inputs:
    return (torch.randn(1 if small else 64, 3, 224, 224),)


def bert(small: bool) -> Example:
    from transformers import BertConfig, BertModel

    config = BertConfig(num_hidden_layers=1 if small else 12)
    return _with_tokens(BertModel(config), 32, 256, small)


def gpt2(small: bool) -> Example:
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(n_layer=1 if small else 12, use_cache=False)
    return _with_tokens(GPT2LMHeadModel(config), 16, 512, small)


def smollm2(small: bool) -> Example:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=1 if small else 30,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
        use_cache=False,
    )
    return _with_tokens(LlamaForCausalLM(config), 16, 512, small)


def vit(small: bool) -> Example:
    from transformers import ViTConfig, ViTForImageClassification

    config = ViTConfig(num_hidden_layers=1 if small else 12, num_labels=1000)
    return FirstOutput(ViTForImageClassification(config), "pixel_values"), _images(small)


def efficientnet(small: bool) -> Example:
    import timm

    return timm.create_model("efficientnet_b0"), _images(small)


def pipeline(small: bool) -> Example:
    from models import StockPipeline  # graphs/examples

    batch, length = (2, 128) if small else (16, 1024)
    x, weight = torch.randn(batch, length, 2048), torch.randn(2048, 768) / 2048**0.5
    return StockPipeline(), (x, weight, torch.rand(batch, length, 768) < 0.5)
