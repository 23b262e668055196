"""Nodes as data, hyperparameter lookup, variables, deltas and the built network."""
