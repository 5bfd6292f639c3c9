"""Convert one market's parsed rows to valid bars: sort, drop, adjust, or reject them."""
