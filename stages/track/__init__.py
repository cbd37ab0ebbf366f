"""Strip edges, lighting and noise, attached to each band."""
