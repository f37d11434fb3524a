"""`source: builtin:demo`: small, generated sources that are the same on every machine."""

import shutil
from importlib import import_module
from pathlib import Path

from pipeline.recipes.options import Options
from pipeline.store.digests import digest, file_digest


def demo_source(recipe: str, options: Options, parent: Path) -> Path:
    """Writes the recipe's demo below `parent`, unless it is there already."""
    module = import_module(f"{__name__}.{recipe}")
    arguments = {name: getattr(options, name) for name in module.FOLLOWS}
    folder = parent / f"demo-{digest(file_digest(str(module.__file__)), arguments)[:8]}"
    if not folder.exists():
        scratch = folder.with_suffix(".tmp")
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        module.write(scratch, **arguments)
        scratch.rename(folder)
    return folder
