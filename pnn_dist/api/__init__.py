"""The commands as Python functions. Each starts Ray only if it needs it, and stops it again."""
