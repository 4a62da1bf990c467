"""Execute notebooks in kernels, and write the HTML report."""
