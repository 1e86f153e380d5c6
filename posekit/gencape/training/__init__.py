"""Training GenCape on the shared loop."""
