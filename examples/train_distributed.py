"""Trains on several processes, with checkpoints. Run it again, on any number of them, and it goes on where it was.

torchrun --standalone --nproc-per-node 2 examples/train_distributed.py store/customers checkpoint.pt
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from train_table import Model

from pipeline import load_bundle


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()

    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if torch.cuda.is_available() else torch.device("cpu")
    dist.init_process_group(
        "nccl" if device.type == "cuda" else "gloo", device_id=device if device.type == "cuda" else None
    )
    saved = torch.load(arguments.checkpoint, "cpu") if arguments.checkpoint.exists() else {}
    bundle = load_bundle(arguments.dataset, batch_size=32, device=device, resume=saved.get("loader"))
    loader = bundle.train_loader

    torch.manual_seed(0)
    model = DistributedDataParallel(Model(bundle).to(device))
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    if saved:
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])

    def save() -> None:
        if dist.get_rank() == 0:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "loader": loader.state_dict()}
            torch.save(state, scratch := arguments.checkpoint.with_suffix(".tmp"))
            scratch.replace(arguments.checkpoint)

    for epoch in range(loader.state_dict()["epoch"], arguments.epochs):
        for step, (x, y) in enumerate(loader, 1):
            optimizer.zero_grad()
            model(x, y)["loss"].backward()
            optimizer.step()
            if step % 10 == 0:
                save()
        save()
        totals = torch.zeros(2, device=device)  # The ranks' last batches differ in size, so sum first and divide last.
        with torch.no_grad():
            for x, y in bundle.val_loader or ():
                if size := len(y["labels"]):
                    totals[0] += model.module(x, y)["accuracy"] * size
                    totals[1] += size
        dist.all_reduce(totals)
        if dist.get_rank() == 0:
            print(f"epoch {epoch + 1}  val accuracy {totals[0] / totals[1]:.3f} on {totals[1]:.0f} samples")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
