"""What is said of a dataset, to people and as JSON. Nothing here imports Dagster or torch."""
