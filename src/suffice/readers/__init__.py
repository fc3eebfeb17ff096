"""Readers of row files: CSV, Excel, Parquet, JSON, LETOR text and search engines' feature logs.

`row_file.read_row_file` is the entry point, and works in two stages:

1. `format_detection` chooses a parser, which produces a `RawTable` of uninterpreted cells.
2. The model's signature determines which column holds each feature (`column_matching`), what its
   cells mean (`cell_parsing`), and which kind of table the model receives (`model_input`).

Readers print nothing. Warnings and the errors of individual rows are attributes of the result.
"""
