"""Kills real workers at random moments, recovers as the docs say, and audits what is left. The model is scripted.

Workers continue threads both sync and async, cancel themselves in the middle of a tool, and send new goals to threads
that are being continued.

`python -m tests.crashes --kills N --seed S --back-end folder|postgres`. The seed fixes the agents' behaviour, the
workers' choices and the aim of each kill. Where a kill lands depends on the scheduler too.
"""
