"""Reading the conversations that agents and their harnesses save. `files` chooses among the readers."""
