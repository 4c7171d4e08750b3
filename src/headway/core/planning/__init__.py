"""What is free when, and whose turn it is."""
