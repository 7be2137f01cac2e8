"""Views of what was computed elsewhere, for a terminal and for a page."""
