"""`pipeline.yaml`: read, validated once, and frozen."""
