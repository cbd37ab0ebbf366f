"""Joins the events of several cameras into one inspection of the line."""
