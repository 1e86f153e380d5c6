"""What train.py's stages are made of."""
