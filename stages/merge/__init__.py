"""Defects and gaps across tiles and bands."""
