"""The operator's console: a web server, in a process of its own, over a store and its cameras' heartbeats."""
