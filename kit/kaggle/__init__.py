"""Download, push, pull and submit. Only `client` imports the `kaggle` package."""
