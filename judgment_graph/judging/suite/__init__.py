"""`Check.tests`: the tests as they were, run against the code as it is."""
