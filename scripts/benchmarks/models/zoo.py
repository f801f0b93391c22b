"""The benchmark's models, with random weights, built from their configurations with no download.

Each function makes its model and inputs on the default device. Libraries are imported where used,
for each takes seconds.
"""

from dataclasses import dataclass
from typing import Any

import torch

from .force_field import ForceField, atoms_in_a_box
from .saved import FirstOutput, Inputs

Example = tuple[torch.nn.Module, Inputs]


@dataclass
class Variant:
    small: bool
    """One or two layers and a small batch, so that a CPU gets through it."""

    single: bool
    """A batch of one."""

    eager: bool
    """Attention is written out, and no call of `scaled_dot_product_attention`."""

    for_cpu: bool
    """An eighth of the batch, and 128 tokens."""

    def layers(self, count: int) -> int:
        return 1 if self.small else count

    def batch(self, size: int) -> int:
        return (
            1 if self.single else 2 if self.small else max(size // 8, 1) if self.for_cpu else size
        )

    def attention(self) -> dict[str, Any]:
        """Nothing for the library's own choice, which not every model has."""
        return {"attn_implementation": "eager"} if self.eager else {}

    def tokens(self, batch: int, length: int, single_length: int = 128) -> torch.Tensor:
        length = 128 if self.for_cpu else length
        length = 32 if self.small else single_length if self.single else length
        return torch.randint(30_000, (self.batch(batch), length))


def build(name: str, small: bool) -> Example:
    """`name` is that of a function below, and then perhaps "-eager", "-1" or "-cpu"."""
    function, *marks = name.split("-")
    variant = Variant(small, single="1" in marks, eager="eager" in marks, for_cpu="cpu" in marks)
    return globals()[function](variant)


def _padded(model: torch.nn.Module, tokens: torch.Tensor) -> Example:
    """With a mask for lengths from full down to half."""
    batch, length = tokens.shape
    lengths = torch.linspace(length, length // 2, batch).round()
    mask = (torch.arange(length) < lengths[:, None]).long()
    return FirstOutput(model, "input_ids", "attention_mask"), (tokens, mask)


def _from_timm(name: str, variant: Variant, **when_small: Any) -> Example:
    import timm

    timm.layers.set_fused_attn(not variant.eager)
    model = timm.create_model(name, **(when_small if variant.small else {}))
    return model, (torch.randn(variant.batch(64), 3, 224, 224),)


def bert(variant: Variant) -> Example:
    from transformers import BertConfig, BertModel

    config = BertConfig(num_hidden_layers=variant.layers(12), **variant.attention())
    return _padded(BertModel(config), variant.tokens(32, 256))


def minilm(variant: Variant) -> Example:
    from transformers import BertConfig, BertModel

    config = BertConfig(
        hidden_size=384,
        intermediate_size=1536,
        num_hidden_layers=variant.layers(6),
        **variant.attention(),
    )
    return _padded(BertModel(config), variant.tokens(128, 128, single_length=32))


def gpt2(variant: Variant) -> Example:
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(n_layer=variant.layers(12), use_cache=False, **variant.attention())
    return FirstOutput(GPT2LMHeadModel(config), "input_ids"), (variant.tokens(16, 512),)


def smollm2(variant: Variant) -> Example:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=variant.layers(30),
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
        use_cache=False,
        **variant.attention(),
    )
    return FirstOutput(LlamaForCausalLM(config), "input_ids"), (variant.tokens(16, 512),)


def t5(variant: Variant) -> Example:
    from transformers import T5Config, T5EncoderModel

    config = T5Config(num_layers=variant.layers(6), **variant.attention())
    return FirstOutput(T5EncoderModel(config), "input_ids"), (variant.tokens(32, 512),)


def whisper(variant: Variant) -> Example:
    from transformers import WhisperConfig
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    positions = 50 if variant.small else 1500
    config = WhisperConfig(
        d_model=512,
        encoder_layers=variant.layers(6),
        encoder_attention_heads=8,
        encoder_ffn_dim=2048,
        max_source_positions=positions,
        **variant.attention(),
    )
    features = torch.randn(variant.batch(16), config.num_mel_bins, 2 * positions)
    return FirstOutput(WhisperEncoder(config), "input_features"), (features,)


def wav2vec2(variant: Variant) -> Example:
    from transformers import Wav2Vec2Config, Wav2Vec2Model

    config = Wav2Vec2Config(num_hidden_layers=variant.layers(12), **variant.attention())
    samples = torch.randn(variant.batch(8), 16_000 * (1 if variant.small else 10))
    return FirstOutput(Wav2Vec2Model(config), "input_values"), (samples,)


def vit(variant: Variant) -> Example:
    return _from_timm("vit_base_patch16_224", variant, depth=1)


def swin(variant: Variant) -> Example:
    return _from_timm("swin_tiny_patch4_window7_224", variant, depths=(2, 1, 1, 1))


def convnext(variant: Variant) -> Example:
    return _from_timm("convnext_tiny", variant, depths=(1, 1, 1, 1))


def encoder(variant: Variant) -> Example:
    layer = torch.nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True)
    x = torch.randn(variant.batch(32), 32 if variant.small else 256, 768)
    return torch.nn.TransformerEncoder(layer, variant.layers(6)), (x,)


def resnet(variant: Variant) -> Example:
    return _from_timm("resnet50", variant, layers=(1, 1, 1, 1))


def efficientnet(variant: Variant) -> Example:
    return _from_timm("efficientnet_b0", variant)


def pipeline(variant: Variant) -> Example:
    from models import StockPipeline  # graphs/examples

    batch, length = variant.batch(16), 128 if variant.small else 1024
    x, weight = torch.randn(batch, length, 2048), torch.randn(2048, 768) / 2048**0.5
    return StockPipeline(), (x, weight, torch.rand(batch, length, 768) < 0.5)


def forcefield(variant: Variant) -> Example:
    model = ForceField(variant.layers(3)).requires_grad_(False)
    return model, atoms_in_a_box(64 if variant.small else 4096, neighbours=32)
