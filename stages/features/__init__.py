"""Filter banks and superpixels."""
