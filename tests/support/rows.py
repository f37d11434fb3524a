"""Tables whose samples say which they are."""

from tests.support.workspace import Workspace


def numbered_rows(root, count, first=0, **settings):
    options = {"label": "label", "features": "n", "scale": "none"}
    space = Workspace(root, recipe="table", options=options, split={"val": 0}, **settings)
    lines = [f"{n},{'ab'[n % 2]},{n % 4},{int(n % 10 == 0)}" for n in range(first, first + count)]
    (space.source / "a.csv").write_text("\n".join(["n,kind,worth,label", *lines]))
    space.build()
    return space


def numbers(batches):
    """A list for each batch."""
    return [x["features"][:, 0].long().tolist() for x, _ in batches]


def flat(batches):
    return [number for batch in numbers(batches) for number in batch]
