"""How things are shown to people: progress on a terminal, numbers, and figures."""
