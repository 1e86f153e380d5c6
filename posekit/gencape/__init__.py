"""Keypoints on any kind of object from a few labelled images."""
