"""The models that the spline layers are compared with."""
