"""A user's recipe, imported in a worker from the very bytes that its keys stand for.

The files may have been edited since, or not be on this machine at all.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from types import CodeType

from pipeline.recipes.registry import Modules, forget


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, source: bytes) -> None:
        super().__init__(name, path)
        self._source = source

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self._source, self.path)

    def get_source(self, fullname: str) -> str:
        return decode_source(self._source)


class _Finder:
    def __init__(self) -> None:
        self.modules: Modules = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if module := self.modules.get(name):
            return spec_from_file_location(name, module.path, loader=_Loader(name, *module))
        if any(each.startswith(f"{name}.") for each in self.modules):  # A package without an `__init__.py`.
            return PathFinder.find_spec(name, path) or ModuleSpec(name, None, is_package=True)
        return None


_FINDER = _Finder()


def install(modules: Modules) -> None:
    """In the place of any that this process, or its machine, has of those names, but Python's own that are in use."""
    if modules != _FINDER.modules:
        forget([*_FINDER.modules, *(n for n in modules if n.partition(".")[0] not in sys.stdlib_module_names)])
        _FINDER.modules = modules
        sys.meta_path[:] = [_FINDER, *(each for each in sys.meta_path if each is not _FINDER)]
