"""A GenICam camera, through harvesters."""
