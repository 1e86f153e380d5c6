"""Finding people with public models, and telling which way they face."""
