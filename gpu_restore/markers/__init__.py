"""What is known of channels and markers: their names, and which cells carry them."""
