"""A grid's patch levels and post-filters."""
