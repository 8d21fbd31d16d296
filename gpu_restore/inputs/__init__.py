"""What a user gave, opened and checked before any work starts."""
