"""From a stored version to batches: order, gather, steps, loader. Nothing imports torch until a loader is made."""
