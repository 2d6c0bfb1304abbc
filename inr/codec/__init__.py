"""All that the file format freezes. A change to what is computed here changes what old files decode to."""
