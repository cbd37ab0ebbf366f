"""The runtime: stages, graphs, processes and flow control. It knows nothing about steel."""
