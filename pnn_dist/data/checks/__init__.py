"""What would make a log mislead: dependent rows, confounders named like identifiers, missing-value codes and leaks."""
