// The signed distance at p, negative inside. Both are in the shape's own units.
float sdf(vec3 p) {
    return INR_SIZE * inr_distance((p - INR_LOW) / INR_SIZE).x;
}
