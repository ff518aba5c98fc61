"""One attempt by any agent, behind one interface."""
