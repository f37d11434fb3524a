"""osu!mania charts and their audio, for next-event models."""
