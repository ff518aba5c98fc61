"""Where a workspace keeps its records and locks."""
