// A volume in 3-D. Rays step through its samples; an isosurface is then placed and shaded by the field itself.
uniform int method;
uniform float level;  // Of the isosurface, as a share of the window.
uniform float jitter;

const int PROJECTION = 0, ISOSURFACE = 1, COMPOSITE = 2;
const vec3 IVORY = vec3(0.82, 0.74, 0.62);

float share_at(vec3 point) {
    return windowed(vec4(coarse_at(point))).x;
}

vec3 rough_gradient(vec3 point) {
    vec3 gradient;
    for (int axis = 0; axis < 3; axis++) {
        vec3 offset = cell * vec3(equal(ivec3(axis), ivec3(0, 1, 2)));
        gradient[axis] = share_at(point + offset) - share_at(point - offset);
    }
    return gradient;
}

// The largest value along the ray, and its depth.
vec4 projection(vec3 direction, vec2 ends) {
    float largest = -NOTHING, depth = NOTHING;
    for (float t = ends.x + jitter * cell; t < ends.y; t += cell) {
        float value = coarse_at(eye + t * direction) * sign(window_scale.x);
        depth = value > largest ? t : depth;
        largest = max(value, largest);
    }
    if (depth == NOTHING) return vec4(backdrop(), depth);
    float share = windowed(vec4(largest * sign(window_scale.x))).x;
    return vec4(mix(backdrop(), mapped(share), smoothstep(0.0, 0.1, share)), depth);
}

// Emission and absorption. Opacity rises through the window; labels are clear within, and tinted at their borders.
vec4 composite(vec3 direction, vec2 ends) {
    vec3 sum = vec3(0);
    float clear = 1.0, depth = NOTHING, before = 0.0;
    for (float t = ends.x + jitter * cell; t < ends.y && clear > 0.02; t += cell) {
        vec3 point = eye + t * direction;
        float share = has_labels ? round(share_at(point)) : clamp(share_at(point), 0.0, 1.0);
        float opacity = 1.0 - exp(-60.0 * cell * share * share);
        if (has_labels) opacity = share != before && share != 0.0 ? 0.4 : 0.0;
        before = share;
        if (opacity < 0.002) continue;
        vec3 gradient = rough_gradient(point), emitted = has_labels ? label_colour(share) : mapped(0.3 + 0.7 * share);
        float facing = abs(dot(gradient, camera * KEY)) / (length(gradient) + 1e-9);
        sum += clear * opacity * emitted * mix(1.0, 0.45 + 0.8 * facing, min(6.0 * length(gradient), 1.0));
        clear *= 1.0 - opacity;
        depth = clear < 0.7 ? min(depth, t) : depth;
    }
    return vec4(sum + clear * backdrop(), depth);
}

vec4 isosurface(vec3 direction, vec2 ends) {
    float t = ends.x, before = share_at(eye + t * direction), share = before, stride = 0.7 * cell;
    if (before >= level) return vec4(mapped(before), t);  // The box or the cut goes through the solid here.
    for (; share < level && t < ends.y; t += stride) {
        before = share;
        share = share_at(eye + min(t + stride, ends.y) * direction);
    }
    if (share < level) return vec4(backdrop(), NOTHING);
    t -= stride * (share - level) / (share - before);
    float error = windowed(vec4(field_at(eye + t * direction).x)).x - level;
    t -= stride * clamp(error / (share - before), -0.5, 0.5);

    vec3 point = eye + t * direction, normal = -sign(window_scale.x) * unit(field_at(point).yzw);
    float open = 1.0;
    for (int n = 1; n <= 4; n++) open -= 0.15 * step(level, share_at(point + normal * (cell + 0.02 * float(n))));
    return vec4(shows_gradient ? 0.5 + 0.5 * normal : lit(IVORY, normal, direction, open), t);
}

void main() {
    vec3 direction = ray_direction();
    bool is_on_cut;
    vec2 ends = interval(direction, is_on_cut);
    vec4 seen = vec4(backdrop(), NOTHING);
    if (ends.x < ends.y) {
        if (method == PROJECTION) seen = projection(direction, ends);
        if (method == ISOSURFACE) seen = isosurface(direction, ends);
        if (method == COMPOSITE) seen = composite(direction, ends);
    }
    finish(seen.rgb, seen.a);
}
