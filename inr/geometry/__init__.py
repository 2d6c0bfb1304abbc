"""Triangle meshes and point clouds: repair, exact distances and meshing."""
