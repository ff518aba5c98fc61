"""The steps of a refinement run, and the graph that they make."""
