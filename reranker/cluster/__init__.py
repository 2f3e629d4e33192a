"""The transport: connections, messages, and what a cluster says about its indices."""
