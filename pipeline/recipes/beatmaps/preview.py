"""A mel window beside its notes."""

import numpy as np

from pipeline.recipes.previews import Cell, Sample, enlarged, in_words
from pipeline.store.version import Version

_SHADES = np.array([(8, 6, 30), (90, 20, 110), (220, 70, 70), (250, 170, 40), (252, 250, 190)])
_HEIGHT, _EVENTS, _LANE = 160, 12, 12


def preview(sample: Sample, version: Version) -> dict[str, Cell]:
    window = np.nan_to_num(np.atleast_2d(sample["audio_window"].squeeze()))[::-1]
    level = (window - window.min()) / max(float(np.ptp(window)), 1e-9) * (len(_SHADES) - 1)
    mel = np.stack([np.interp(level, range(len(_SHADES)), channel) for channel in _SHADES.T], axis=-1)

    values = version.vocabularies["delta_tick"]
    ids, masks = (
        [*sample[past][-_EVENTS:], sample[last]]
        for past, last in (("past_delta_id", "delta_tick"), ("past_lane_mask_id", "lane_mask"))
    )
    ticks = np.cumsum([0, *(values[each] if isinstance(values[each], int) else 24 for each in ids[1:])])
    keys = max(len(sample["grid_stats"]) - 3, 1)
    notes = np.full((_HEIGHT, keys * _LANE, 3), 28, np.uint8)
    notes[:, ::_LANE] = 60
    for at, (tick, mask) in enumerate(zip(ticks, masks, strict=True), 1):
        row = _HEIGHT - 6 - int(tick * (_HEIGHT - 8) / max(ticks[-1], 1))
        for lane in (lane for lane in range(keys) if int(mask) >> lane & 1):
            notes[row : row + 4, lane * _LANE + 1 : (lane + 1) * _LANE] = (245, 150, 40) if at == len(masks) else 235
    return {
        "audio window": enlarged(mel, _HEIGHT),
        "notes, upwards; the target is orange": notes,
        "target delta": in_words(sample, version, "delta_tick"),
    }
