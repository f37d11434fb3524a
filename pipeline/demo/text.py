"""Short stories from a small grammar. One line is cut off, for the ledger to show."""

import json
from collections.abc import Sequence
from pathlib import Path
from random import Random

FOLLOWS = ()

_WORDS = (
    ("The fox", "A miller", "The old heron", "My neighbour", "A lost sailor"),
    ("found", "painted", "carried", "mended", "forgot"),
    ("a lantern", "the red boat", "three apples", "an iron key", "the map"),
    ("at dawn.", "by the river.", "in the rain.", "before supper.", "under the bridge."),
)


def write(folder: Path) -> None:
    random = Random(0)

    def one_of(choices: Sequence[str]) -> str:
        return choices[int(random.random() * len(choices))]

    stories = (" ".join(map(one_of, _WORDS * (2 + int(random.random() * 6)))) for _ in range(500))
    lines = [json.dumps({"text": story}) for story in stories]
    lines[100] = lines[100][:30]
    (folder / "stories.jsonl").write_bytes("\n".join(lines).encode() + b"\n")
