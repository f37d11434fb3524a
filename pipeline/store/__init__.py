"""What is on disk: the shard format, the manifest format and atomic publishing."""
