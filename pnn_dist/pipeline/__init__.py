"""The stages in their order: for a fit, for the dry run of `pnn check`, and for the paper's experiment."""
