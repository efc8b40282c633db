"""What a model is: its features, its steps, and the version that holds them."""
