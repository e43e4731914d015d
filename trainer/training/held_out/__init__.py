"""What training learns from held-out rows: scores, calibration and thresholds."""
