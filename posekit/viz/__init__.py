"""Overlays, adjacency figures and the review page."""
