"""The graph between keypoints: i-SVAE, CGT, and the fixed graphs of the studies."""
