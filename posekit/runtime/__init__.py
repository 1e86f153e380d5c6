"""Devices, recipes, runs and the training loop, shared by both models."""
