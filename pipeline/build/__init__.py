"""The steps of a build, one module each, named as the assets are. None of them needs Dagster."""
