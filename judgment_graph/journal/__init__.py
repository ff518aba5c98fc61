"""What happened? A goal's events, and the summary that is kept of it."""
