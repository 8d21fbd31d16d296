"""Commands about the product itself: bench, demo, doctor and simulate."""
