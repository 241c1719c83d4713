"""The three backends. Flat integer arrays in, flat integer arrays out; see `ordering`."""
