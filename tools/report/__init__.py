"""Reading a store, and writing coil reports from it."""
