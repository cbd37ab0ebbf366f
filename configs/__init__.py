"""Commented TOML presets."""
