"""Gradients and curvature of a network."""
