"""`from_transformers`: from a model of Transformers' to the forward pass of the token loop."""
