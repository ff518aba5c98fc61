"""The judgment protocol: its query and response, and the local and HTTP clients."""
