// A shape, by sphere tracing. Far from the surface the steps come from the coarse samples, and near it from the field.
uniform float level;  // The distance of the surface that is drawn.

const vec3 CLAY = vec3(0.80, 0.60, 0.42);
const int MOST_STEPS = 96;
const float NEWTON = 12.0;  // Within this many widths of a hit, a step follows the slope, as in Newton's method.
const float LEAST_SLOPE = 0.5;
const float BAND = 1.0 / 40.0;

float rough_distance(vec3 point) {
    return coarse_at(point) - level;
}

// Move along the ray until the surface may be near. Interpolated distances can be too large by most of a cell, and
// fitted ones by a share of their size.
float skip(vec3 direction, float t, float end) {
    for (int n = 0; n < 4 * MOST_STEPS && t < end; n++) {
        float safe = rough_distance(eye + t * direction) - 0.75 * cell;
        if (safe < 0.1 * cell) break;
        t += 0.7 * safe + 0.1 * cell;
    }
    return t;
}

// The depth of the surface, and its `gradient`. `first` is the distance where the ray starts, if it starts on the cut.
//
// A fitted distance can be too large, so a step can end inside the shape or beyond a thin wall, where the gradient has
// turned round. The ray then goes back to where it would have crossed a plane.
float trace(vec3 direction, vec2 ends, bool is_on_cut, out float first, out vec3 gradient) {
    float t = ends.x;
    vec2 before = vec2(t, 0);  // The depth and the distance of the last point that was in front of the surface.
    first = NOTHING;
    gradient = vec3(0);
    // A compiler cannot know that `channel` is never negative, and so keeps one copy of the field.
    for (int n = min(channel, 0); n < MOST_STEPS; n++) {
        float start = t;
        if (n > 0 || !is_on_cut) t = skip(direction, t, ends.y);
        if (t >= ends.y) return NOTHING;
        vec4 found = field_at(eye + t * direction);
        float d = found.x - level;
        if (n == 0) first = d;
        // How fast the distance falls along the ray.
        float slope = -dot(found.yzw, direction);
        // The width of a hit grows with the steps, so that a ray which runs along the surface ends too.
        float near = max(t * fragment.z / focal, 1e-6) * (0.4 + float(n) / 48.0);
        bool has_turned = slope < 0.0 && dot(gradient, direction) < 0.0 && dot(found.yzw, gradient) < 0.0;
        if (n > 0 && t == start && t - before.x > near && (d < -near || has_turned)) {
            t = mix(before.x, t, 0.9 * before.y / (before.y + abs(d)));
            continue;
        }
        gradient = found.yzw;
        if (d < near) return n == 0 && d < 0.0 ? t : t + d / max(slope, LEAST_SLOPE);
        before = vec2(t, d);
        // It aims just in front of the surface, since the gradient inside a thin wall has no direction.
        t += (d - 0.6 * near) / (d < NEWTON * near ? clamp(slope, LEAST_SLOPE, 1.0) : 1.0);
    }
    return t;
}

float openness(vec3 point, vec3 normal) {
    float sum = 0.0, base = min(rough_distance(point), 0.0);  // The samples do not see a thin wall.
    for (int n = 1; n <= 4; n++) {
        float height = 0.018 * float(n);
        sum += clamp((rough_distance(point + height * normal) - base) / height + 0.15, 0.0, 1.0);
    }
    return sum / 4.0;
}

// In linear light.
vec3 albedo(vec3 point) {
#ifdef PAINT_LEVELS
    vec3 u = 0.5 + point / sides;
    vec4 values[3];
    paint_model(float[3](u.x, u.y, u.z), ivec3(0, 1, 2), channel, values);
    vec3 coded = clamp(vec3(values[0].x, values[1].x, values[2].x), 0.0, 1.0);
    return mix(coded / 12.92, pow((coded + 0.055) / 1.055, vec3(2.4)), step(0.04045, coded));
#else
    return CLAY;
#endif
}

// Blue inside and orange outside, in bands of equal distance.
vec3 bands(float d, float footprint) {
    vec3 base = d < 0.0 ? vec3(0.30, 0.58, 0.95) : vec3(0.98, 0.72, 0.42);
    float wave = smoothstep(0.0, 1.2 * footprint, BAND * abs(fract(d / BAND + 0.5) - 0.5));
    return mix(vec3(1), base * (0.62 + 0.38 * wave), smoothstep(0.5, 1.5, abs(d) / footprint));
}

void main() {
    vec3 direction = ray_direction(), shade = backdrop();
    bool is_on_cut;
    vec2 ends = interval(direction, is_on_cut);
    is_on_cut = is_on_cut && ends.x < ends.y;
    vec3 gradient;
    float first, depth = trace(direction, ends, is_on_cut, first, gradient);
    if (depth < NOTHING && depth > ends.x && !is_picking) {
        vec3 point = eye + depth * direction, normal = unit(gradient);
        float open = openness(point, normal);
        if (shows_gradient) shade = (0.5 + 0.5 * normal) * (0.6 + 0.4 * open);
        else shade = lit(albedo(point - level * normal), normal, direction, open);
    }
    if (is_on_cut) {
        float cover = first < 0.0 ? 1.0 : 0.55 * exp(-12.0 * first);
        shade = mix(shade, bands(first, ends.x / focal), cover);
        depth = ends.x;
    }
    finish(shade, depth);
}
