"""Public datasets, from the layout that they come in to a prepared folder."""
