"""The value of a policy on held-out rows, and how far it can be trusted."""
