"""Enhancement, threshold and verdict."""
