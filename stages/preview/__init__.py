"""A small picture of the strip, and measures for aiming the camera, made only while a console is watching."""
