"""What happened? A goal's events, and the record that is kept of them."""
