"""What Dagster loads: the datasets of `pipeline.yaml`, or of the file in `PIPELINE_CONFIG`."""

from pipeline.assets.project import project_definitions
from pipeline.config.load import load_project

defs = project_definitions(load_project())
