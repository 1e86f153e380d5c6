"""Images of people in given poses: a frozen Stable Diffusion, steered by hooks."""
