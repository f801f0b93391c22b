"""Checks on the CPU that published models answer as before after `hotops optimize`.

Downloads about 800 MB from the Hugging Face Hub. The speed-up is the one that the command reports.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
import transformers

from ..measure import relative_error
from . import saved
from .saved import FirstOutput, Inputs

TEXTS = [
    "The train to the coast leaves at nine, so we should be at the station well before",
    "She poured the tea, opened the window, and listened to the rain falling on the",
    "A compiler turns source code into instructions that a processor is able to",
    "Most of the planet is covered by water, and most of that water lies in the",
]
TOP = 5
LARGEST_ERROR = 1e-5


def _tokens(name: str) -> Inputs:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    return batch["input_ids"], batch["attention_mask"]


def language_model(name: str) -> tuple[torch.nn.Module, Inputs]:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, use_cache=False)
    return FirstOutput(model, "input_ids", "attention_mask"), _tokens(name)


def encoder(name: str) -> tuple[torch.nn.Module, Inputs]:
    model = transformers.AutoModel.from_pretrained(name)
    return FirstOutput(model, "input_ids", "attention_mask"), _tokens(name)


def classifier(name: str) -> tuple[torch.nn.Module, Inputs]:
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    x, y = torch.meshgrid(2 * [torch.linspace(-1, 1, 224)], indexing="xy")
    rings, chessboard = (20 * x.hypot(y)).sin(), ((12 * x).sin() * (12 * y).sin()).sign()
    images = torch.stack([rings, chessboard])[:, None].repeat(1, 3, 1, 1)
    return FirstOutput(model, "pixel_values"), (images,)


def top_predictions(logits: torch.Tensor, inputs: Inputs) -> torch.Tensor:
    return logits.topk(TOP).indices


def neighbours(states: torch.Tensor, inputs: Inputs) -> torch.Tensor:
    """Ranks the texts by how near their mean-pooled embeddings are to each one's."""
    embeddings = torch.nn.functional.normalize((states * inputs[1][..., None]).sum(1))
    return (embeddings @ embeddings.T).argsort()


MODELS: dict[str, tuple[Callable, Callable]] = {
    "distilbert/distilgpt2": (language_model, top_predictions),
    "sentence-transformers/all-MiniLM-L6-v2": (encoder, neighbours),
    "google/vit-base-patch16-224": (classifier, top_predictions),
}


def check(name: str, folder: Path) -> bool:
    load, answers = MODELS[name]
    model, inputs = load(name)
    files = [str(folder / f"input{i}.pt") for i in range(len(inputs))]
    for tensor, file in zip(inputs, files, strict=True):
        torch.save(tensor, file)
    pair = saved.optimize(model, inputs, folder / "model", *files, "--device", "cpu")

    with torch.no_grad():
        expected, result = model(*inputs), pair.optimized(*inputs)
    same = answers(result, inputs).equal(answers(expected, inputs))
    error = relative_error(result, expected)
    count = sum(rewrite["count"] for rewrite in pair.report["rewrites"])
    print(
        f"{name}: {count} rewrites, {'the same' if same else 'OTHER'} answers, "
        f"error {error:.1e}, speed-up {pair.report['speedup']:.2f}x",
        flush=True,
    )
    return same and error <= LARGEST_ERROR


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/check-models", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    names = parser.parse_args().models
    transformers.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as folder:
        passed = [check(name, Path(folder)) for name in names]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
