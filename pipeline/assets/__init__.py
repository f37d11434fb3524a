"""Assets, checks and the schedule: thin, and the only code that imports Dagster."""
