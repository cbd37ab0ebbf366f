"""The store, and the ways events leave."""
