"""The network, its objective, stacked training and the limits on what it prescribes."""
