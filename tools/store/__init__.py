"""A store as the console and the reports see it: look-ups, tables of defects, and what people add."""
