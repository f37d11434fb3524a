"""Trains a small classifier: python examples/train_table.py [store/customers]"""

import torch
from loop import Tensors, train
from torch import nn
from torch.nn.functional import cross_entropy

from pipeline import DataBundle


class Classifier(nn.Module):
    def __init__(self, bundle: DataBundle) -> None:
        super().__init__()
        manifest, fields = bundle.manifest, bundle.manifest.fields
        numeric, coded = (fields[name].columns if name in fields else () for name in ("features", "categories"))
        self.embeddings = nn.ModuleList(nn.Embedding(len(manifest.vocab(column)), 4) for column in coded)
        width, classes = len(numeric) + 4 * len(coded), len(manifest.vocab("labels"))
        self.layers = nn.Sequential(nn.Linear(width, 64), nn.ReLU(), nn.Linear(64, classes))

    def forward(self, x: Tensors, y: Tensors) -> Tensors:
        parts = [embedding(x["categories"][:, at]) for at, embedding in enumerate(self.embeddings)]
        logits = self.layers(torch.cat([*parts, x["features"]] if "features" in x else parts, dim=1))
        losses, weights = cross_entropy(logits, y["labels"], reduction="none"), y["weights"][:, 0]
        accuracy = (logits.argmax(dim=1) == y["labels"]).float().mean()
        return {"loss": (losses * weights).sum() / weights.sum(), "accuracy": accuracy}


if __name__ == "__main__":
    train(Classifier, "store/customers", batch_size=128, epochs=8)
