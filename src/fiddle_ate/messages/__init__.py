"""The templates of every error, finding and note, one module for each layer that raises them."""
