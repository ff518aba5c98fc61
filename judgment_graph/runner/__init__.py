"""`judgment run`: any command as the agent in `goal_loop`."""
