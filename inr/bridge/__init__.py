"""Between fitted models and torch modules."""
