"""Trains a small next-event model: python examples/train_beatmaps.py [store/mania7k]"""

import torch
from loop import Tensors, train
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from pipeline import DataBundle

RECENT = 4


class NextEvent(nn.Module):
    """Predicts the next event's delta and lanes from the last few events and the audio around the last."""

    def __init__(self, bundle: DataBundle) -> None:
        super().__init__()
        fields, deltas = bundle.manifest.fields, len(bundle.manifest.vocab("delta_tick"))
        self.keys = fields["grid_stats"].shape[0] - 3
        self.delta = nn.Embedding(deltas, 8)
        self.audio = nn.Sequential(
            nn.Conv1d(fields["audio_window"].shape[0], 24, 3, padding=1),
            nn.ReLU(),
            nn.AdaptiveMaxPool1d(32),
            nn.Flatten(),
        )
        width = 24 * 32 + RECENT * (8 + self.keys) + self.keys + 3
        self.head = nn.Sequential(nn.Dropout(0.1), nn.Linear(width, 96), nn.ReLU(), nn.Linear(96, deltas + self.keys))

    def lanes(self, mask: torch.Tensor) -> torch.Tensor:
        return (mask[..., None] >> torch.arange(self.keys) & 1).float()

    def forward(self, x: Tensors, y: Tensors) -> Tensors:
        parts = [
            self.audio(x["audio_window"] / 40 + 1),
            self.delta(x["past_delta_id"][:, -RECENT:]).flatten(1),
            self.lanes(x["past_lane_mask_id"][:, -RECENT:]).flatten(1),
            x["grid_stats"],
        ]
        logits = self.head(torch.cat(parts, dim=1))
        lanes = binary_cross_entropy_with_logits(logits[:, -self.keys :], self.lanes(y["lane_mask"]))
        return {"loss": cross_entropy(logits[:, : -self.keys], y["delta_tick"]) + lanes}


if __name__ == "__main__":
    train(NextEvent, "store/mania7k", batch_size=64, epochs=10)
