"""Trains a small next-event model: python examples/train_beatmaps.py [store/mania7k]"""

import argparse
import time

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from pipeline import DataBundle, load_bundle

Tensors = dict[str, torch.Tensor]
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

    def forward(self, x: Tensors, y: Tensors) -> torch.Tensor:
        """The loss."""
        parts = [
            self.audio(x["audio_window"] / 40 + 1),
            self.delta(x["past_delta_id"][:, -RECENT:]).flatten(1),
            self.lanes(x["past_lane_mask_id"][:, -RECENT:]).flatten(1),
            x["grid_stats"],
        ]
        logits = self.head(torch.cat(parts, dim=1))
        lanes = binary_cross_entropy_with_logits(logits[:, -self.keys :], self.lanes(y["lane_mask"]))
        return cross_entropy(logits[:, : -self.keys], y["delta_tick"]) + lanes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", nargs="?", default="store/mania7k")
    parser.add_argument("--epochs", type=int, default=10)
    arguments = parser.parse_args()

    bundle = load_bundle(arguments.dataset, batch_size=64)
    print(f"{bundle.manifest}: {bundle.train_sample_count:,} train, {bundle.val_sample_count:,} val samples")
    torch.manual_seed(0)
    model = NextEvent(bundle)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3)
    for epoch in range(1, arguments.epochs + 1):
        start, train, val = time.perf_counter(), 0.0, 0.0
        model.train()
        for x, y in bundle.train_loader:
            loss = model(x, y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            train += loss.item() * len(y["lane_mask"]) / bundle.train_sample_count
        model.eval()
        with torch.no_grad():
            for x, y in bundle.val_loader or ():
                val += model(x, y).item() * len(y["lane_mask"]) / bundle.val_sample_count
        print(f"epoch {epoch:2}  train loss {train:.3f}  val loss {val:.3f}  {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
