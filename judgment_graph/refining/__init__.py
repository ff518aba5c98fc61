"""Is this fix safe? Findings, edits, the replay gate, and the runs that record them."""
