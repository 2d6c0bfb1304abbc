"""What is fitted: grids, shapes, scattered samples and equations; and a grid's noise, labels and special values."""
