"""Anomaly detection: `fitting.fit` gives a `detector.Detector`, which scores rows. Nothing here touches a file."""
