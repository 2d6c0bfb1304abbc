"""Images, volumes and meshes, in and out."""
