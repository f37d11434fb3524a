"""Trains a small language model: python examples/train_text.py [store/stories]"""

import torch
from loop import Tensors, train
from torch import nn
from torch.nn.functional import cross_entropy

from pipeline import DataBundle

HEADS = 4


class LanguageModel(nn.Module):
    def __init__(self, bundle: DataBundle) -> None:
        super().__init__()
        tokens, length = bundle.manifest.schema["size"], bundle.manifest.fields["input_ids"].shape[0]
        self.token, self.position, self.say = nn.Embedding(tokens, 64), nn.Embedding(length, 64), nn.Linear(64, tokens)
        self.layer = nn.TransformerEncoderLayer(64, HEADS, 128, dropout=0, batch_first=True)

    def forward(self, x: Tensors, y: Tensors) -> Tensors:
        # A token sees as far back as its position says, and so never into the document before.
        steps = torch.arange(x["input_ids"].shape[1])
        back = steps[:, None] - steps
        hidden = ((back < 0) | (back > x["position_ids"][..., None])).repeat_interleave(HEADS, dim=0)
        logits = self.say(self.layer(self.token(x["input_ids"]) + self.position(x["position_ids"]), hidden))
        return {"loss": cross_entropy(logits[:, :-1].flatten(0, 1), y["labels"][:, 1:].flatten())}


if __name__ == "__main__":
    train(LanguageModel, "store/stories", batch_size=16, epochs=5)
