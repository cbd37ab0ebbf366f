"""Coil reports."""
