"""Pictures, and the TIFF family."""
