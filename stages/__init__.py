"""One folder per step, in the order pixels travel, and the messages they share."""
