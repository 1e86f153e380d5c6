"""MP-100: official annotations, with images from the datasets that it draws on."""
