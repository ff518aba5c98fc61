"""How far a judge can be trusted: its verdicts on labelled cases, and what they show."""
