from random import Random

import librosa
import numpy as np
import pytest

from tests.support.songs import RATE, SECONDS, chart, taps, write_set
from tests.support.workspace import assert_golden

X = ("past_delta_id", "past_lane_mask_id", "grid_stats", "audio_window")


def by_the_book(notes, audio, keys, anchor="previous", window_frames=64, context_events=32):
    """Each sample, computed one at a time from the manual's definitions. Deltas are values, not ids."""
    wave, _ = librosa.load(audio)
    mel = librosa.power_to_db(librosa.feature.melspectrogram(y=wave, sr=RATE, n_mels=80, fmin=30), ref=np.max)
    times = sorted({note[0] for note in notes})
    deltas = [round((now - before) / 500 * 48) for before, now in zip([times[0], *times], times, strict=False)]
    masks = [sum(1 << note[1] for note in notes if note[0] == time) for time in times]
    for i in range(context_events, len(times)):
        start = round(times[i - (anchor == "previous")] / 1000 * RATE / 512) - window_frames // 2
        if start < 0 or start + window_frames > mel.shape[1]:
            continue
        past = [note[1] for note in notes if note[0] < times[i]]
        rest = [times[i - 1] / 1000 / SECONDS, sum(deltas[:i]) / max(i - 1, 1) / 192, masks[i - 1].bit_count() / keys]
        ends = {note[1]: note[2] - note[0] for note in notes if note[0] == times[i] and len(note) == 3}
        yield {
            "past_delta_id": deltas[i - context_events : i],
            "past_lane_mask_id": masks[i - context_events : i],
            "grid_stats": [past.count(lane) / len(past) for lane in range(keys)] + rest,
            "audio_window": mel[:, start : start + window_frames],
            "delta_tick": deltas[i],
            "lane_mask": masks[i],
            "hold_ticks": [round(ends.get(lane, 0) / 500 * 48) for lane in range(keys)],
        }


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        (4, {}),
        (1, {"anchor": "target"}),
        (7, {"window_frames": 1, "context_events": 1}),
        (18, {"window_frames": 111, "context_events": 2}),
    ],
)
def test_every_field_equals_a_sample_by_sample_reference(space, keys, options):
    notes = [(*note, note[0] + 250) if at % 5 == 0 else note for at, note in enumerate(taps(3, 46, keys))]
    folder = write_set(space.source / "set", charts={"a.osu": chart(Random(0).sample(notes, len(notes)), keys)})
    space.configure(options={"keys": keys, "holds": True, **options}, split={"val": 0}).build()
    actual, vocabulary = space.read(), space.manifest.vocab("delta_tick")
    expected = list(by_the_book(notes, folder / "audio.wav", keys, **options))
    assert len(expected) > 5
    assert actual.keys() == expected[0].keys()
    for name, values in actual.items():
        assert values.dtype == ("float32" if name in ("grid_stats", "audio_window") else "int64")
        if name in ("past_delta_id", "delta_tick"):
            values = np.vectorize(vocabulary.__getitem__)(values)
        tolerance = 0.05 if name == "audio_window" else 1e-6
        np.testing.assert_allclose(values, [each[name] for each in expected], atol=tolerance, rtol=0, err_msg=name)


def test_changing_an_event_or_later_ones_never_changes_its_x(space):
    notes = taps(count=40)
    times = sorted({time for time, _ in notes})
    write_set(space.source / "set", charts={"a.osu": chart(notes)})
    first = space.configure(split={"val": 0}).build().version
    before = space.read()
    for i in (32, 35, 39):
        later = [(times[i - 1] + 60 * step, lane) for step in (1, 2, 3) for lane in range(4)]
        (space.source / "set/a.osu").write_text(chart([note for note in notes if note[0] < times[i]] + later))
        space.configure(fitted_from=first).build()
        after = space.read()
        assert after["lane_mask"][i - 32] != before["lane_mask"][i - 32]
        for name in X:
            np.testing.assert_array_equal(after[name][: i - 31], before[name][: i - 31])


def test_samples_whose_window_leaves_the_audio_are_counted_as_excluded(space):
    write_set(space.source / "set", charts={"a.osu": chart([(4000 + 125 * step, 0) for step in range(40)])})
    space.configure(split={"val": 0}).build()
    row = space.ledger()["set/a.osu"]
    assert (row["samples"], row["excluded_samples"], row["sample_reason"]) == (4, 4, "window leaves the audio")


def test_the_encoding_has_not_changed_without_a_new_revision(space):
    space.configure(source="builtin:demo", options={"keys": 7, "holds": True}, split={"val": 0})
    assert_golden(space, "34a6e2d18985eb43", [248242.0, 1184818.0, 3648.72, 613779648.33, 7734.0, 37608.0, 3048.0])
