// The signed distance at a point that counts from the low corner of the box, negative inside, in the shape's own units.
float sdf_local(vec3 p) {
    return INR_SIZE * inr_distance(p / INR_SIZE).x;
}

// The same at a point in the shape's own coordinates.
float sdf(vec3 p) {
    return sdf_local(p - INR_LOW);
}
