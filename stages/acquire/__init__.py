"""Camera or file to fixed bands of rows."""
