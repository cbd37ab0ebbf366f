"""Flat field, screen, and the 200×200 tiles worth solving."""
