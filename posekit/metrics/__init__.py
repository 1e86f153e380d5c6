"""Scores for keypoints, for poses in generated images, and for image quality."""
