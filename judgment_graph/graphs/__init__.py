"""Ready-made loops, and resuming them."""
