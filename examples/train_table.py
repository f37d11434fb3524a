"""Trains a small classifier or regressor: python examples/train_table.py [store/customers]"""

import torch
from loop import Tensors, train
from torch import nn
from torch.nn.functional import cross_entropy, l1_loss

from pipeline import DataBundle


class Model(nn.Module):
    def __init__(self, bundle: DataBundle) -> None:
        super().__init__()
        manifest, fields = bundle.manifest, bundle.manifest.fields
        numeric, coded = (fields[name].columns if name in fields else () for name in ("features", "categories"))
        self.embeddings = nn.ModuleList(nn.Embedding(len(manifest.vocab(column)), 4) for column in coded)
        outputs = 1 if fields["labels"].dtype == "float32" else len(manifest.vocab("labels"))
        self.layers = nn.Sequential(nn.Linear(len(numeric) + 4 * len(coded), 64), nn.ReLU(), nn.Linear(64, outputs))

    def forward(self, x: Tensors, y: Tensors) -> Tensors:
        parts = [embedding(x["categories"][:, at]) for at, embedding in enumerate(self.embeddings)]
        outputs = self.layers(torch.cat([*parts, x["features"]] if "features" in x else parts, dim=1))
        labels, shares = y["labels"], y["weights"][:, 0] / y["weights"].sum()
        if labels.is_floating_point():
            return {"loss": l1_loss(outputs[:, 0], labels, reduction="none") @ shares}
        accuracy = (outputs.argmax(dim=1) == labels).float().mean()
        return {"loss": cross_entropy(outputs, labels, reduction="none") @ shares, "accuracy": accuracy}


if __name__ == "__main__":
    train(Model, "store/customers", batch_size=128, epochs=8)
