// A shape's signed distance, in units of the longest side of its box. Outside the box, with p the point x clamped to it
// and A the distance to the nearest of a few balls inside the shape, d(x)^2 = f(p)^2 + A(x)^2 - A(p)^2.

// A and its derivative along `axis`.
vec2 inr_to_anchors(vec3 x, int axis, ivec2 anchors) {
    vec2 nearest = vec2(1e30, 0);
    for (int i = 0; i < anchors.y; i++) {
        vec4 ball = inr_texel(anchors.x + i);
        float away = distance(x, ball.xyz);
        if (away - ball.w < nearest.x) nearest = vec2(away - ball.w, (x - ball.xyz)[axis] / max(away, 1e-30));
    }
    return nearest;
}

// The distance at x, which counts from the low corner of the box, and its derivative along `axis`.
vec2 inr_distance(vec3 x, int axis) {
    vec3 p = clamp(x, vec3(0), INR_SIDES), u = p / INR_SIDES;
    vec2 values[1];
    inr_model(float[3](u.x, u.y, u.z), axis, 0, values);
    float is_free = float(x[axis] == p[axis]);
    vec2 f = INR_SCALE * values[0] * vec2(1, is_free / INR_SIDES[axis]) + vec2(INR_OFFSET, 0);
    if (x == p) return f;
    ivec2 anchors = ivec2(inr_texel(INR_DENSE_HEAD + INR_LAYERS).yz);
    if (anchors.y == 0) return f;
    vec2 from_x = inr_to_anchors(x, axis, anchors), from_p = inr_to_anchors(p, axis, anchors);
    float square = f.x * abs(f.x) + (from_x.x - from_p.x) * (from_x.x + from_p.x);
    float d = max(sqrt(abs(square)), 1e-30);
    return vec2(sign(square) * d, (abs(f.x) * f.y + from_x.x * from_x.y - is_free * from_p.x * from_p.y) / d);
}
