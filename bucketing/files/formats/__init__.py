"""One module for each file format but delimited text, which has a folder of its own."""
