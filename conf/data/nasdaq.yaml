# The NASDAQ Composite's daily bars from the arch package, unless path or markets is set.
path: null
markets: null
synthetic: null
