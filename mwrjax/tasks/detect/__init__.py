"""Anomaly detection: from healthy telemetry to a detector, and from new rows to alarms."""
