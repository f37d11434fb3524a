"""A cache of beatmap samples that the user's own scripts wrote."""
