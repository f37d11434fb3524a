"""The `beatmaps` recipe: a record is a chart, and a sample is one event with what came before it."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pipeline.recipes.beatmaps.chart import MANIA, Chart, Notes
from pipeline.recipes.beatmaps.events import Events
from pipeline.recipes.beatmaps.options import BeatmapOptions
from pipeline.recipes.beatmaps.phrases import KINDS, phrase_keys
from pipeline.recipes.beatmaps.preview import preview
from pipeline.recipes.beatmaps.sets import Contents, find_audio, find_sets, is_chart, open_set
from pipeline.recipes.beatmaps.tiles import Tiles
from pipeline.recipes.previews import Cell, Sample
from pipeline.recipes.protocol import Chunk, Excluded, Failed, Recipe, Record, Rejected, Unit
from pipeline.recipes.source import Source
from pipeline.store.fields import Field, Lookup, Span
from pipeline.store.version import Version

if TYPE_CHECKING:
    from pipeline.recipes.beatmaps.audio import Song

_MODES = {0: "osu!standard", 1: "osu!taiko", 2: "osu!catch"}
_METADATA: dict[str, type] = {
    **dict.fromkeys(("title", "artist", "creator", "difficulty_name"), str),
    **dict.fromkeys(("set_id", "notes", "holds"), int),
    **dict.fromkeys(("overall_difficulty", "length", "notes_per_second", "min_bpm", "max_bpm"), float),
}


@dataclass(frozen=True)
class _Playable:
    """A chart that lacks only its song."""

    record: Record
    audio: str
    notes: Notes
    events: Events


class Beatmaps(Recipe[BeatmapOptions]):
    Options = BeatmapOptions
    revision = 5
    keys = ("song", "set_id", "audio", "native", *KINDS)
    unit_is_group = True
    metadata = _METADATA

    @property
    def _tiles(self) -> Tiles:
        return Tiles(self.options.n_mels, self.options.window_frames)

    def units(self, source: Source) -> Iterable[Unit]:
        return find_sets(source)

    def fields(self) -> dict[str, Field]:
        keys, context = self.options.keys, self.options.context_events
        past, target = Span("event", offset=-context, length=context), Span("event")
        ids = Lookup("delta_tick")
        fields = {
            "past_delta_id": Field("delta", "int64", (context,), span=past, step=ids),
            "past_lane_mask_id": Field("lane_mask", "int64", (context,), span=past),
            "grid_stats": Field("grid_stats", "float32", (keys + 3,)),
            "audio_window": self._tiles.field("mel", start="window"),
            "delta_tick": Field("delta", "int64", target=True, span=target, step=ids),
            "lane_mask": Field("lane_mask", "int64", target=True, span=target),
        }
        if self.options.holds:
            fields["hold_ticks"] = Field("hold_ticks", "int64", (keys,), target=True)
        return fields

    def encode(self, unit: Unit) -> Iterator[Chunk]:
        """One chunk for each song, with all of its charts."""
        with open_set(unit) as contents:
            names = list(filter(is_chart, contents.names))
            if not names:
                raise Failed("no charts: the archive holds no .osu file")
            rejected, by_song = [], defaultdict(list)
            for name in names:
                chart = self._read(contents, name)
                if isinstance(chart, Record):
                    rejected.append(chart)
                else:
                    by_song[chart.record.keys["audio"]].append(chart)
            if rejected:
                yield Chunk(rejected)
            for charts in by_song.values():
                yield self._encode_song(contents, charts)

    def preview(self, sample: Sample, version: Version) -> dict[str, Cell]:
        return preview(sample, version)

    def _read(self, contents: Contents, name: str) -> _Playable | Record:
        """Learns all it can before rejecting a chart: its keys still join groups, its metadata meets filters."""
        keys: dict[str, str | None] = {}
        metadata: dict[str, Any] = {}
        record = Record(name, keys=keys, metadata=metadata)
        try:
            chart = Chart(contents.read(name))
            _describe(chart, keys, metadata)
            written = chart.settings.get("AudioFilename", "")
            audio: str | Failed
            try:
                audio = find_audio(contents.names, name, written)
                keys["audio"] = contents.sha256(audio) or None
            except Failed as failure:
                audio = failure
            self._check_kind(chart)
            if written.lower() == "virtual":
                raise Excluded("virtual audio: the chart is played by its hit sounds alone")
            if not chart.is_whole:
                raise Failed("cut off: the file ends before its [HitObjects]. Download it again")
            timing = chart.timing()
            notes = chart.notes(self.options.keys, timing)
            _measure(notes, metadata)
            events = Events.of(notes, timing, self.options.keys, self.options.ticks_per_beat)
            keys |= phrase_keys(notes)
            metadata.update(min_bpm=60_000 / timing.beat_lengths.max(), max_bpm=60_000 / timing.beat_lengths.min())
            if len(events) <= self.options.context_events:
                raise Excluded(f"too short: {len(events)} events, and a sample needs {self.options.context_events + 1}")
            if isinstance(audio, Failed):
                raise audio
            return _Playable(record, audio, notes, events)
        except Rejected as verdict:
            return _reject(record, verdict)

    def _check_kind(self, chart: Chart) -> None:
        """The game's defaults apply to a whole file only. In a cut one, an absent setting says nothing."""
        mode = chart.number("Mode", 0 if chart.is_whole else MANIA)
        if mode != MANIA:
            raise Excluded(f"other mode: {_MODES.get(int(mode), f'mode {mode:g}')}")
        keys = max(1, round(chart.number("CircleSize", 5 if chart.is_whole else self.options.keys)))
        if keys != self.options.keys:
            raise Excluded(f"other key count: {keys}K, and options.keys is {self.options.keys}")

    def _encode_song(self, contents: Contents, charts: list[_Playable]) -> Chunk:
        from pipeline.recipes.beatmaps.audio import analyse  # Slow to import, and only workers need it.

        try:
            song = analyse(contents.path(charts[0].audio), charts[0].audio, self.options)
        except Rejected as verdict:
            return Chunk([_reject(chart.record, verdict) for chart in charts])
        records, parts, events_before = [], [], 0
        for chart in charts:
            try:
                record, part = self._samples(chart, song)
            except Rejected as verdict:
                records.append(_reject(chart.record, verdict))
                continue
            part["event"] += events_before
            events_before += len(chart.events)
            records.append(record)
            parts.append(part)
        if not parts:
            return Chunk(records)
        arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        arrays["mel"], arrays["window"] = self._tiles.cut(song.decibels, arrays["window"])
        return Chunk(records, arrays)

    def _samples(self, chart: _Playable, song: "Song") -> tuple[Record, dict[str, NDArray[Any]]]:
        options, events, starts = self.options, chart.events, chart.notes.start
        if (late := int((starts > song.seconds * 1000).sum())) * 10 > len(starts):
            raise Failed(
                f"notes past the audio's end: {late} of {len(starts)} come after {chart.audio!r} ends "
                f"at {song.seconds:.1f} s. It may be cut off, damaged, joined from several files, or another song's"
            )
        targets = np.arange(options.context_events, len(events))
        seconds = events.seconds[targets - (options.anchor == "previous")]
        centres = np.rint(seconds * options.sample_rate / options.hop_length).astype(np.int64)
        frames = centres - options.window_frames // 2
        inside = (frames >= 0) & (frames + options.window_frames <= song.decibels.shape[1])
        if not inside.any():
            raise Excluded("too short: every sample's window leaves the audio")
        targets, outside = targets[inside], int((~inside).sum())
        arrays: dict[str, NDArray[Any]] = {
            "delta": events.delta,
            "lane_mask": events.lane_mask,
            "event": targets,
            "window": frames[inside],
            "grid_stats": events.grid_stats(song.seconds, options.ticks_per_beat)[targets - 1],
        }
        if options.holds:
            arrays["hold_ticks"] = events.hold_ticks[targets]
        why = "window leaves the audio" if outside else None
        return replace(chart.record, samples=len(targets), excluded_samples=outside, sample_reason=why), arrays


def _reject(record: Record, verdict: Rejected) -> Record:
    return replace(record, status=verdict.status, reason=str(verdict))


def _describe(chart: Chart, keys: dict[str, str | None], metadata: dict[str, Any]) -> None:
    settings = chart.settings
    title, artist = (settings.get(key) or settings.get(key + "Unicode") for key in ("Title", "Artist"))
    metadata.update(
        title=title, artist=artist, creator=settings.get("Creator"), difficulty_name=settings.get("Version")
    )
    # Neither number shapes a sample, so a chart that garbles one merely lacks it.
    with suppress(Failed):
        if (set_id := int(chart.number("BeatmapSetID", 0))) > 0:
            metadata["set_id"], keys["set_id"] = set_id, str(set_id)
    with suppress(Failed):
        if chart.is_whole or "OverallDifficulty" in settings:
            metadata["overall_difficulty"] = chart.number("OverallDifficulty", 5)
    if title:
        keys["song"] = f"{_fold(artist or '')}\n{_fold(title)}"
    if native := settings.get("TitleUnicode") or title:  # One name has many romanisations.
        keys["native"] = f"{_fold(settings.get('ArtistUnicode') or artist or '')}\n{_fold(native)}"


def _fold(text: str) -> str:
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())


def _measure(notes: Notes, metadata: dict[str, Any]) -> None:
    count = len(notes.start)
    length = float(notes.end.max() - notes.start[0]) / 1000 if count else 0.0
    holds = int((notes.end > notes.start).sum())
    metadata.update(notes=count, holds=holds, length=length, notes_per_second=count / length if length else 0)
