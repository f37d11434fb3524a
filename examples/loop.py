"""The training loop of the examples. A model takes `x` and `y`, and returns its `loss` and any other scores."""

import argparse
from collections import Counter
from collections.abc import Callable, Iterable

import torch
from torch import nn

from pipeline import DataBundle, load_bundle

Tensors = dict[str, torch.Tensor]


def train(make_model: Callable[[DataBundle], nn.Module], dataset: str, batch_size: int, epochs: int) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("dataset", nargs="?", default=dataset)
    parser.add_argument("--epochs", type=int, default=epochs)
    arguments = parser.parse_args()

    bundle = load_bundle(arguments.dataset, batch_size=batch_size)
    print(f"{bundle.manifest}: {bundle.train_sample_count:,} train, {bundle.val_sample_count:,} val samples")
    torch.manual_seed(0)
    model = make_model(bundle)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    for epoch in range(1, arguments.epochs + 1):
        line = f"epoch {epoch:2}" + _one_pass("train", model.train(), bundle.train_loader, optimizer)
        with torch.no_grad():
            print(line + _one_pass("val", model.eval(), bundle.val_loader or (), None))


def _one_pass(
    name: str, model: nn.Module, batches: Iterable[tuple[Tensors, Tensors]], optimizer: torch.optim.Optimizer | None
) -> str:
    totals, samples = Counter[str](), 0
    for x, y in batches:
        scores, size = model(x, y), len(next(iter(y.values())))
        if optimizer:
            optimizer.zero_grad()
            scores["loss"].backward()
            optimizer.step()
        totals.update({score: value.item() * size for score, value in scores.items()})
        samples += size
    return "".join(f"  {name} {score} {total / samples:.3f}" for score, total in totals.items())
