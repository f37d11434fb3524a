"""Finds a recipe by its name in the config: one of ours, or `module:Class` beside that file."""

import ast
import importlib
import importlib.util
import inspect
import json
import os
import re
import sys
import traceback
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.errors import suggest
from pipeline.recipes.protocol import Recipe, metadata_schema
from pipeline.store.digests import digest
from pipeline.store.locations import is_below

BUILT_IN = {
    "beatmaps": "pipeline.recipes.beatmaps.recipe:Beatmaps",
    "table": "pipeline.recipes.table.recipe:Table",
    "captions": "pipeline.recipes.captions.recipe:Captions",
    "script_cache": "pipeline.recipes.script_cache.recipe:ScriptCache",
    "text": "pipeline.recipes.text.recipe:Text",
}


class Module(NamedTuple):
    path: str
    source: bytes


Modules = dict[str, Module]
"""Of a user's recipe, by name."""

_imported: Modules = {}
"""As this process has them."""


@dataclass(frozen=True)
class Found:
    kind: type[Recipe[Any]]
    modules: Modules = field(default_factory=dict)

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(module.path for module in self.modules.values())

    @cached_property
    def code(self) -> str:
        """A digest of a user's source files."""
        hashes = {name: sha256(module.source).hexdigest() for name, module in self.modules.items()}
        return digest(hashes) if hashes else ""

    @property
    def revision(self) -> str:
        return f"{self.kind.revision} {self.code}".strip()

    def as_seen(self, value: object) -> object:
        """JSON that the recipe is given, for a digest. A user's may well number things by the order of a dict."""
        return json.dumps(value) if self.code else value


def find_recipe(name: str, base: Path) -> Found:
    """Raises ValueError, with what to fix."""
    module, colon, attribute = BUILT_IN.get(name, name).partition(":")
    if not colon:
        raise ValueError(f"there is no such recipe. {suggest(name, BUILT_IN)} Your own is written module:Class")
    if name in BUILT_IN:
        return Found(getattr(importlib.import_module(module), attribute))
    sys.path[:] = [str(base), *(entry for entry in sys.path if entry != str(base))]
    importlib.invalidate_caches()
    sources = _own_modules(module, base)
    if module not in sources:
        raise ValueError(f"there is no module {module!r} in {base}, or installed")
    _forget_if_edited(sources)
    files, searched = tuple(each.path for each in sources.values()), list(sys.path)
    try:
        members = vars(importlib.import_module(module))
    except Exception as error:
        raise ValueError(f"{module} can't be imported: {explain(error, files)}") from error
    if sys.path != searched:  # It may have put a folder of helpers there.
        _forget_if_edited(sources := _own_modules(module, base))
    if Path(members["__file__"]) != Path(sources[module].path):
        raise ValueError(f"the name {module!r} is taken by {members['__file__']}. Rename your module")
    recipes = {n: v for n, v in members.items() if isinstance(v, type) and issubclass(v, Recipe) and v is not Recipe}
    if attribute not in recipes:
        raise ValueError(f"{module} has no subclass of Recipe named {attribute!r}. {suggest(attribute, recipes)}")
    if inspect.isabstract(kind := recipes[attribute]):
        raise ValueError(f"{attribute} must define {' and '.join(sorted(kind.__abstractmethods__))}")
    try:
        inspect.signature(kind).bind("options", "schema", "serving")
    except TypeError:
        raise ValueError(f"{attribute}.__init__ should take *args, and pass them to super().__init__") from None
    if isinstance(kind.keys, str):
        raise ValueError(f"{attribute}.keys should be a tuple, such as ({kind.keys!r},)")
    if isinstance(kind.metadata, dict):
        metadata_schema(kind.metadata)
    return Found(kind, sources)


def explain(error: BaseException, files: tuple[str, ...] = ()) -> str:
    """With the line that raised: the deepest in these files, or else the deepest of all."""
    frames = traceback.extract_tb(error.__traceback__)
    frame = ([each for each in frames if each.filename in files] or frames)[-1]
    place = f" (at {Path(frame.filename).name}, line {frame.lineno}: {frame.line})"
    return f"{type(error).__name__}: {error}{'' if isinstance(error, SyntaxError) else place}"


def _own_modules(first: str, base: Path) -> Modules:
    """The module, and whatever it imports from its own package or from beside the config, even lazily."""
    found, seen, waiting, later = Modules(), set(), [first], list[str]()
    nearby = [each for each in map(os.path.abspath, sys.path) if _is_nearby(each, base)]
    while waiting:
        if (name := waiting.pop()) in seen or not name:
            continue
        seen.add(name)
        waiting.append(name.rpartition(".")[0])
        own_package = name.partition(".")[0] == first.partition(".")[0]
        path = _source_of(name, sys.path if own_package else [str(base), *nearby])
        if path and not own_package and _source_of(name, sys.path) != path:  # Python finds another of its name first.
            path = None
        elif not path and later and not _is_elsewhere(name.partition(".")[0], base):
            path = _source_of(name, later)
        if path:
            found[name] = Module(str(path), path.read_bytes())
            later += _folders_named(found[name], base)
            waiting += _imports(found[name].source, name if path.stem == "__init__" else name.rpartition(".")[0])
    return found


def _is_nearby(path: str, base: Path) -> bool:
    return is_below(path, str(base)) and "-packages" not in path and not is_below(path, sys.base_prefix)


def _is_elsewhere(name: str, base: Path) -> bool:
    spec = None if name == "__main__" else importlib.util.find_spec(name)
    return bool(spec and not _is_nearby(spec.origin or "", base))


def _folders_named(module: Module, base: Path) -> list[str]:
    """Those nearby that it may put on the path within a function, and so only after its code is keyed."""
    if b"sys.path" not in module.source:
        return []
    names = sorted(set(map(os.fsdecode, re.findall(rb"""["']/?([\w./-]{1,200})["']""", module.source))))
    folders = [str(base), os.path.dirname(module.path), os.path.dirname(os.path.dirname(module.path))]
    for _ in range(2):
        inner = (os.path.normpath(os.path.join(each, name)) for each in (*folders, "/") for name in names)
        folders = list(
            dict.fromkeys([*folders, *(each for each in inner if _is_nearby(each, base) and os.path.isdir(each))])
        )
    return folders


def _source_of(name: str, folders: list[str]) -> Path | None:
    """Imports nothing."""
    if name.partition(".")[0] == "pipeline":
        return None
    for part in name.split("."):
        if (spec := PathFinder.find_spec(part, folders) or _editable(part, folders)) is None:
            return None
        folders = list(spec.submodule_search_locations or [])
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None


def _editable(name: str, folders: list[str]) -> Any:
    """pip's editable installs are found by a hook, and not on the path."""
    return importlib.util.find_spec(name) if folders is sys.path and name else None


def _imports(source: bytes, package: str) -> list[str]:
    names = []
    with suppress(SyntaxError, ImportError, ValueError):  # Importing it will say what is wrong.
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    return names


def forget(modules: Iterable[str]) -> None:
    """Their packages too, which would hand out the old ones."""
    for name in modules:
        while name:
            sys.modules.pop(name, None)
            name = name.rpartition(".")[0]


def _forget_if_edited(sources: Modules) -> None:
    """Python keeps a module for the life of a process, and trusts its bytecode by size and second."""
    if sources.items() <= _imported.items():
        return
    edited = any(_imported.get(name, source) != source for name, source in sources.items())
    if edited:
        forget(sources)
    for path, _ in sources.values():
        with suppress(OSError):
            Path(importlib.util.cache_from_source(path)).unlink()
    _imported.update(sources)
