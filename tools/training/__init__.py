"""Fitting a detector to labelled images."""
