telemetry:
  enabled: false
nux:
  enabled: false
python_logs:
  python_log_level: INFO
