"""The options of the `beatmaps` recipe."""

from typing import Literal, Self

from pydantic import Field, model_validator

from pipeline.recipes.options import Options


class BeatmapOptions(Options):
    keys: int = Field(7, ge=1, le=18)
    ticks_per_beat: int = Field(48, ge=1, le=10_000)
    context_events: int = Field(32, ge=1, le=10_000)
    window_frames: int = Field(64, ge=1, le=10_000)
    anchor: Literal["previous", "target"] = "previous"
    holds: bool = False
    sample_rate: int = Field(22050, ge=1000, le=384_000)
    n_fft: int = Field(2048, ge=16, le=65_536)
    hop_length: int = Field(512, ge=1, le=65_536)
    n_mels: int = Field(80, ge=1, le=1024)
    fmin: float = Field(30.0, ge=0)
    fmax: float | None = Field(None, gt=0)

    @property
    def top_frequency(self) -> float:
        return self.fmax or self.sample_rate / 2

    @model_validator(mode="after")
    def _frequencies_fit(self) -> Self:
        if self.top_frequency > self.sample_rate / 2:
            raise ValueError(f"fmax ({self.fmax:g}) must be at most half of sample_rate ({self.sample_rate})")
        if self.fmin >= self.top_frequency:
            raise ValueError(f"fmin ({self.fmin:g}) must be below fmax ({self.top_frequency:g})")
        return self
