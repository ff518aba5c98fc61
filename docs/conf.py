"""Builds the manual into a site, from the repository's root: `sphinx-build -W -c docs . site`."""

import re
import shutil
from importlib.metadata import version as version_of
from pathlib import Path

project, release = "judgment_graph", version_of("judgment-graph")
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinxcontrib.mermaid"]
root_doc, include_patterns = "README", ["*.md", "docs/*.md", "docs/*.rst"]
html_theme, html_show_copyright = "furo", False
myst_heading_anchors, myst_fence_as_directive = 4, ["mermaid"]
default_role = "code"  # Docstrings put names in single backticks.
autodoc_typehints, autodoc_member_order, autodoc_preserve_defaults = "none", "bysource", True
autodoc_inherit_docstrings, napoleon_use_ivar = False, True


def add_navigation(app, docname, source):
    """The README's table of pages is also the site's menu, so a page that it lacks fails the build."""
    if docname != root_doc:
        return
    for caption, links in re.findall(r"^\| ([^|]+) \| (\[.+) \|$", source[0].partition("## The manual")[2], re.M):
        pages = "\n".join(re.findall(r"\]\(([^)#]+)\)", links))
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"


def add_index(app, error):
    if not error and app.builder.name == "html":
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("source-read", add_navigation)
    app.connect("build-finished", add_index)
