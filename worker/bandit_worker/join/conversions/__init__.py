"""The second tier of the join: credited clicks to the conversions that follow them."""
