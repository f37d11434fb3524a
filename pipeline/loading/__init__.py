"""From a stored version to batches: order, gather, steps, loader. Only `loader` and `bundle` import torch."""
