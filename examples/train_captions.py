"""Trains a small captioning model: python examples/train_captions.py [store/shapes]"""

from loop import Tensors, train
from torch import nn
from torch.nn.functional import cross_entropy

from pipeline import DataBundle


class Captioner(nn.Module):
    def __init__(self, bundle: DataBundle) -> None:
        super().__init__()
        words = len(bundle.manifest.vocab("words"))
        self.see = nn.Sequential(nn.Conv2d(3, 64, 5, stride=2), nn.ReLU(), nn.AdaptiveMaxPool2d(1), nn.Flatten())
        self.embed, self.read, self.say = (
            nn.Embedding(words, 64),
            nn.GRU(64, 64, batch_first=True),
            nn.Linear(64, words),
        )

    def forward(self, x: Tensors, y: Tensors) -> Tensors:
        tokens = y["token_ids"]
        states, _ = self.read(self.embed(tokens[:, :-1]) + self.see(x["image"])[:, None])
        return {"loss": cross_entropy(self.say(states).transpose(1, 2), tokens[:, 1:], ignore_index=0)}


if __name__ == "__main__":
    train(Captioner, "store/shapes", batch_size=32, epochs=10)
