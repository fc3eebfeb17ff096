"""A model file together with a file of rows, for any front end. Nothing here prints."""
