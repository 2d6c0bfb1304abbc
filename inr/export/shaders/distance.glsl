// A shape's signed distance, in units of the longest side of its box. Outside the box, with p the point x clamped to it
// and A the distance to the nearest of a few balls inside the shape, d(x)^2 = f(p)^2 + A(x)^2 - A(p)^2.

// A and its gradient.
vec4 inr_to_anchors(vec3 x, ivec2 anchors) {
    vec4 nearest = vec4(1e30, 0, 0, 0);
    for (int i = 0; i < anchors.y; i++) {
        vec4 ball = inr_texel(anchors.x + i);
        float away = distance(x, ball.xyz);
        if (away - ball.w < nearest.x) nearest = vec4(away - ball.w, (x - ball.xyz) / max(away, 1e-30));
    }
    return nearest;
}

// The distance at x, which counts from the low corner of the box, and its gradient.
vec4 inr_distance(vec3 x) {
    vec3 p = clamp(x, vec3(0), INR_SIDES), u = p / INR_SIDES;
    vec4 values[1];
    inr_model(float[3](u.x, u.y, u.z), ivec3(0, 1, 2), 0, values);
    vec3 is_free = vec3(equal(x, p));
    vec4 f = INR_SCALE * values[0] * vec4(1, is_free / INR_SIDES) + vec4(INR_OFFSET, 0, 0, 0);
    if (x == p) return f;
    ivec2 anchors = ivec2(inr_texel(INR_DENSE_HEAD + INR_LAYERS).yz);
    if (anchors.y == 0) return f;
    vec4 from_x = inr_to_anchors(x, anchors), from_p = inr_to_anchors(p, anchors);
    float square = f.x * abs(f.x) + (from_x.x - from_p.x) * (from_x.x + from_p.x);
    float d = max(sqrt(abs(square)), 1e-30);
    return vec4(sign(square) * d, (abs(f.x) * f.yzw + from_x.x * from_x.yzw - is_free * from_p.x * from_p.yzw) / d);
}
