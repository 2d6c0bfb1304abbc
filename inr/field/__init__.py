"""A fitted field as plain arrays: queries, resampling and meshing."""
