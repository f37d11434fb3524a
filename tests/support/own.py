from textwrap import indent

from tests.support.workspace import Workspace


def written(tmp_path, fields, encode, head="", body="", **settings):
    """A project whose recipe has a unit for each file."""
    (tmp_path / "mine.py").write_text(
        f"import numpy as np\nfrom pipeline import *\n{head}\nclass Mine(Recipe):\n"
        "    def units(self, source): return [Unit(file.name, {'a': file}) for file in source.files]\n"
        f"    def fields(self): return {fields}\n    def encode(self, unit):\n{indent(encode, ' ' * 8)}\n    {body}\n"
    )
    space = Workspace(tmp_path, **{"recipe": "mine:Mine", "split": {"val": 0}, **settings})
    (space.source / "a").write_text("a")
    return space
