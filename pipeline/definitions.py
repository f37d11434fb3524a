"""What Dagster loads: the datasets of `pipeline.yaml`, or of the file in `PIPELINE_CONFIG`."""

import dagster as dg

from pipeline.assets.project import build_definitions

defs = dg.Definitions.merge(build_definitions(), dg.Definitions(executor=dg.in_process_executor))
