"""Re-inspecting an archive: workers inspect whole files, and one process stores the results."""
