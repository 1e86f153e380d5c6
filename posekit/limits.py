"""Limits on input, far above real use, so that a bad file is refused quickly."""

MAX_PIXELS = 200_000_000
MAX_FILE_BYTES = 2 * 1024**3
MAX_NESTING = 64
MAX_PEOPLE = 1_000
MAX_KEYPOINTS = 10_000
