"""The files that an agent works on: their digests, and git's view of what changed."""
