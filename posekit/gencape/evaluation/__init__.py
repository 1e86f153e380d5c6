"""Scoring a model on few-shot episodes."""
