"""The detectors, behind one interface."""
