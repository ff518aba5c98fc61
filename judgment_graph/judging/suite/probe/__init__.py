"""Files that are copied onto the path of a project's test process. Nothing here imports them."""
