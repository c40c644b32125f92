"""What a fit tells its user: `metrics.json`, the summary in plain words, and `report.html`."""
