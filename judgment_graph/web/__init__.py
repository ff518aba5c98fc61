"""The review page that `judgment serve` shows. Needs the `web` extra."""

from importlib.util import find_spec

if not all(map(find_spec, ("fastapi", "jinja2", "uvicorn"))):
    raise ImportError("The review page needs the extra `web`: install judgment-graph[web].")
