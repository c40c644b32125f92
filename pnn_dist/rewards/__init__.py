"""Outcome and propensity models, reward estimators, denoising and BART."""
