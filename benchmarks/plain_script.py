"""The script that Shardwright replaces: librosa for each chart, a window for each sample, `torch.save`.

Usage: python -m benchmarks.plain_script SONGS OUT. It reads the generated library's one-tempo 4K charts.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import librosa
import loky
import numpy as np
import torch


def encode(songs: Path, out: Path, chart: Path) -> None:
    head, _, body = chart.read_text().partition("[HitObjects]\n")
    origin, beat = map(float, head.partition("[TimingPoints]\n")[2].split(",")[:2])
    events: dict[int, list[float]] = {}
    for line in body.splitlines():
        x, _, time = map(int, line.split(",")[:3])
        event = events.setdefault(round((time - origin) / beat * 48), [time / 1000, 0])
        event[1] = int(event[1]) | 1 << x * 4 // 512
    wave, rate = librosa.load(chart.parent / head.partition("AudioFilename: ")[2].split("\n")[0])
    mel = librosa.power_to_db(librosa.feature.melspectrogram(y=wave, sr=rate, n_mels=80, fmin=30), ref=np.max)
    ticks = sorted(events)
    deltas, masks = np.diff(ticks, prepend=ticks[0]), np.array([events[tick][1] for tick in ticks])
    lanes = masks[:, None] >> np.arange(4) & 1
    counts, samples = lanes.cumsum(axis=0), []
    for i in range(32, len(ticks)):
        seconds = events[ticks[i - 1]][0]
        start = round(seconds * rate / 512) - 32
        if start >= 0 and start + 64 <= mel.shape[1]:
            rest = [seconds * rate / len(wave), (ticks[i - 1] - ticks[0]) / (i - 1) / 192, lanes[i - 1].sum() / 4]
            x = {
                "past_delta_id": deltas[i - 32 : i].copy(),
                "past_lane_mask_id": masks[i - 32 : i].copy(),
                "grid_stats": np.array([*counts[i - 1] / counts[i - 1].sum(), *rest], np.float32),
                "audio_window": mel[:, start : start + 64].copy(),
            }
            samples.append((x, {"delta_tick": int(deltas[i]), "lane_mask": int(masks[i])}))
    torch.save(samples, out / f"{chart.relative_to(songs).as_posix().replace('/', '_')}.pt", pickle_protocol=5)


if __name__ == "__main__":
    songs, out = map(Path, sys.argv[1:])
    out.mkdir(parents=True)
    with ProcessPoolExecutor(loky.cpu_count()) as pool:
        list(pool.map(partial(encode, songs, out), sorted(songs.rglob("*.osu"))))
