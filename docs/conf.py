"""Sphinx configuration of the documentation site."""

from importlib.metadata import version as get_version

project = "dro-lp"
release = get_version("dro-lp")
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.mathjax", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
default_role = "code"

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4

autodoc_default_options = {"members": True, "exclude-members": "sections, set_fit_request, set_score_request"}
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True


def setup(app):
    """The manual marks printed output as a language of its own, so that the tests can check it."""
    from pygments.lexers import TextLexer

    for language in ("csv", "output"):
        app.add_lexer(language, TextLexer)
