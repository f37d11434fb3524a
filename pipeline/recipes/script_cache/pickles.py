"""Reads `.pt` and `.npz` shards. Both are pickles, so only arrays and plain values may be built."""

import io
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from functools import cache, partial
from typing import IO, Any

import numpy as np

from pipeline.recipes.limits import open_archive
from pipeline.recipes.protocol import Failed

_STORAGES = {
    "Float": "f4",
    "Double": "f8",
    "Half": "f2",
    "Long": "i8",
    "Int": "i4",
    "Short": "i2",
    "Byte": "u1",
    "Char": "i1",
    "BFloat16": "bfloat16",
    "Bool": "?",
}
_IGNORED = ("datetime.datetime", "datetime.date", "datetime.timedelta", "datetime.timezone")
_IGNORED_BUILT_IN = ("range", "xrange", "list", "dict", "int", "long", "float")  # Most as a defaultdict's factory.


def _values(data: bytes, dtype: str, offset: int = 0) -> Any:
    """numpy lacks bfloat16, which is the upper half of a float32."""
    if dtype == "bfloat16":
        return (np.frombuffer(data, "u2", offset=offset).astype("u4") << 16).view("f4")
    return np.frombuffer(data, dtype, offset=offset)


def _tensor(storage: Any, offset: int, shape: Any, strides: Any, *rest: Any) -> Any:
    """numpy checks that the view stays within its buffer."""
    size = storage.itemsize
    return np.ndarray(shape, storage.dtype, storage, offset * size, [stride * size for stride in strides])


def _from_buffer(data: Any, dtype: Any, shape: Any, order: Any, *axes: Any) -> Any:
    if axes and axes[0] is not None:
        return np.frombuffer(data, dtype).reshape(shape).transpose(axes[0])
    return np.frombuffer(data, dtype).reshape(shape, order=order)


def _inline_storage(data: bytes) -> Any:
    """How a tensor's values are pickled outside `torch.save`: five pickles, a count of 8 bytes, and the values."""
    stream = io.BytesIO(data)
    *_, dtype, _ = [_Unpickler(stream, lambda dtype, key: dtype).load() for _ in range(5)]
    return _values(data, dtype, stream.tell() + 8)


def _path(*parts: str) -> str:
    return "/".join(parts)


def _nothing(*ignored: Any) -> None:
    """For what a script may keep beside its samples."""


# Stand-ins, wherever the real thing could be made to do more than hold values.
_ALLOWED: dict[str, Any] = {
    "numpy.ndarray": None,
    "numpy.dtype": np.dtype,
    "numpy.core.multiarray._reconstruct": lambda *ignored: np.empty(0, "b"),
    "numpy.core.multiarray.scalar": lambda dtype, data: np.frombuffer(data, dtype)[0] if data else "",
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": lambda text, encoding: text.encode("latin-1"),
    "collections.OrderedDict": OrderedDict,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch.storage._load_from_bytes": _inline_storage,
    "torch.Size": tuple,
    "collections.Counter": dict,
    "collections.defaultdict": lambda *factory: {},
    "collections.deque": lambda items=(), most=None: list(items),
    **dict.fromkeys(_IGNORED, _nothing),
    **{f"{home}.{name}": _nothing for home in ("builtins", "__builtin__") for name in _IGNORED_BUILT_IN},
    **{f"{home}.{kind}Path": _path for home in ("pathlib", "pathlib._local") for kind in ("Posix", "Windows")},
    **{f"torch.{name}Storage": dtype for name, dtype in _STORAGES.items()},
    **{f"{home}.{kind.__name__}": kind for home in ("builtins", "__builtin__") for kind in (set, frozenset, complex)},
    **{f"{home}.bytes": lambda: b"" for home in ("builtins", "__builtin__")},
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: IO[bytes], storage: Callable[[str, str], Any]) -> None:
        """`storage` gives a tensor's values, from their dtype and key."""
        super().__init__(stream)
        self._storage = cache(storage)

    def find_class(self, module: str, name: str) -> Any:
        if (key := f"{module}.{name}".replace("numpy._core", "numpy.core")) not in _ALLOWED:
            raise Failed(f"unsafe shard: it asks for {module}.{name}, and only arrays and plain values are loaded")
        return _ALLOWED[key]

    def persistent_load(self, reference: Any) -> Any:
        _, dtype, key, *_ = reference
        return self._storage(dtype, key)


def _member(archive: zipfile.ZipFile, folder: str, dtype: str, key: str) -> Any:
    return _values(archive.read(f"{folder}data/{key}"), dtype)


def read_records(path: str) -> list[Any]:
    with open(path, "rb") as file:  # A file that can't be opened is not corrupt.
        if file.read(1) == pickle.PROTO:
            raise Failed("unknown shard: it is a bare pickle, as torch wrote before 1.6. Save it again with torch.save")
        try:
            with open_archive(path) as archive:
                name = next((n for n in archive.namelist() if n.endswith("/data.pkl") or n == "records.npy"), "")
                if not name:
                    raise Failed("corrupt shard: it holds no records")
                with archive.open(name) as stream:
                    if name.endswith(".npy"):
                        old = np.lib.format.read_magic(stream) == (1, 0)
                        (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(stream)
                    content = _Unpickler(stream, partial(_member, archive, name.removesuffix("data.pkl"))).load()
            if isinstance(content, np.ndarray):
                items = content.ravel().tolist()
                return items[0] if len(items) == 1 and isinstance(items[0], list) else list(items)
            if not isinstance(content, dict) or "records" not in content:
                raise Failed("unknown shard: it should hold a dict with `records`")
            if content.get("schema_version", 1) != 1:
                raise Failed(f"unknown shard: its schema_version is {content['schema_version']!r}, expected 1")
            return list(content["records"])
        except (Failed, MemoryError):
            raise
        except Exception as error:  # A damaged pickle can raise nearly anything.
            raise Failed(f"corrupt shard: {type(error).__name__}: {error}") from error
