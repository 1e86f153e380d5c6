"""The training recipes that ship with posekit, as TOML files."""
