"""Which recipe a source needs, and with which options."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from pipeline.cli.ready_made import has_split_names
from pipeline.errors import ConfigError, listing
from pipeline.recipes.beatmaps.chart import MANIA, Chart
from pipeline.recipes.beatmaps.sets import ARCHIVES, find_sets, is_chart, open_set
from pipeline.recipes.captions.listings import read_listing
from pipeline.recipes.captions.pairing import IMAGES, find_listings, find_sidecars
from pipeline.recipes.files import File
from pipeline.recipes.protocol import Failed
from pipeline.recipes.source import Source, is_notice
from pipeline.recipes.tabular.formats import ENDINGS, read_rows
from pipeline.recipes.tabular.rows import Wanted
from pipeline.recipes.text.conversations import LAYOUTS
from pipeline.store.records import Columns

_TEXTS = (".txt", ".md")
_NO_DATA = re.compile(r"(?i)(.*/)?(\.|__|licen[cs]es/)")
_LOGOS = 5  # Images, up to which they only adorn other data.
_LABELS, _PERHAPS_LABELS = ("label", "labels", "target"), ("class", "y")
_SETS_READ = 200


class Guess(NamedTuple):
    recipe: str
    options: dict[str, Any]
    comment: str


def main_data(source: Source) -> tuple[str, list[File]]:
    """Whether a source is mostly `charts`, `images`, `tables` or `texts`, and the files that make it so."""
    if charts := source.ending(".osu", *ARCHIVES):
        return "charts", charts
    found = source.named_or_ending(*ENDINGS, *_TEXTS)
    files = [f for f in found if f.location in source.named or not (_NO_DATA.match(f.name) or is_notice(f.name))]
    texts = [file for file in files if file.name.lower().endswith(_TEXTS)]
    tables = [file for file in files if not file.name.lower().endswith((*_TEXTS, *IMAGES))]
    is_text = len(texts) > len(tables) and not has_split_names(tables)
    if (images := source.ending(*IMAGES)) and 2 * len(images) >= len(files):
        described = _described(source)
        if described or not (texts or tables) or (is_text and len(images) > _LOGOS):
            return "images", described or images
    if not (texts or tables):
        endings = Counter(posixpath.splitext(file.name)[1] or "no ending" for file in source.files)
        raise ConfigError(
            f"{source.root} holds no charts, tables, images or text that a built-in recipe reads."
            + f" Its files have {listing([each for each, _ in endings.most_common()])}." * bool(endings)
        )
    return ("texts", texts) if is_text else ("tables", tables)


def _described(source: Source) -> list[File]:
    """Listings, and images with their sidecars."""
    sidecars = find_sidecars(source)
    expected, others = find_listings(source, sidecars.values())
    return [*sidecars, *sidecars.values(), *(expected or filter(_is_listing, others))]


def _is_listing(file: File) -> bool:
    with suppress(Failed, OSError):
        return any(islice(read_listing(file), 1))
    return False


def guess(kind: str, train: Source, data: Sequence[File], test: Sequence[File]) -> Guess:
    """`data` and `test` are those of `main_data`'s files that lie in train and in test."""
    if kind == "charts":
        counts = _key_counts(train)
        others = ", ".join(f"{number} are {keys}K" for keys, number in counts.most_common(4))
        keys = max(counts, key=counts.__getitem__, default=7)
        return Guess("beatmaps", {"keys": keys}, f"of the charts read, {others or 'none is mania'}")
    if kind == "images":
        return Guess("captions", {"size": 299}, "pixels on each side")
    find = Columns(columns := columns_of(data) if kind == "tables" else ["text"]).find
    if any(all(map(find, layout)) for layout in (("text",), *LAYOUTS)):
        options = {"tokenizer": "bytes", "seq_len": 2048}
        return Guess("text", options, "or your model's tokenizer, such as openai-community/gpt2")
    tested = Columns(columns_of(test) if test else columns)
    withheld = [name for name in columns if not tested.find(name)]
    names = (*_LABELS, *withheld[-1:], *_PERHAPS_LABELS, columns[-1])
    label = next(found for name in names if (found := find(name)))
    identity = {"id": found} if (found := find("id")) and found != label else {}
    return Guess("table", {"label": label, **identity}, "check this: it is the column to predict")


def columns_of(files: Sequence[File]) -> list[str]:
    """Of the largest, since a small one may be a table to look things up in."""
    file = max(files, key=lambda file: file.size)
    try:
        if not (columns := list(next(read_rows(file.path, file.name, Wanted(()))).columns)):
            raise Failed("it has no columns")
    except (Failed, OSError) as error:
        raise ConfigError(f"{file.location}: {error}") from error
    return columns


def _key_counts(source: Source) -> Counter[int]:
    counts, units = Counter[int](), list(find_sets(source))
    for unit in units[:: max(len(units) // _SETS_READ, 1)]:
        with suppress(Failed, OSError), open_set(unit) as contents:
            for name in filter(is_chart, contents.names):
                with suppress(Failed):
                    if (chart := Chart(contents.read(name))).number("Mode", 0) == MANIA:
                        counts[min(max(round(chart.number("CircleSize", 5)), 1), 18)] += 1
    return counts
