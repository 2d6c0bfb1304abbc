// A shape, by sphere tracing. Far from the surface the steps come from the coarse samples, and near it from the field.
uniform float level;  // The distance of the surface that is drawn.

const vec3 CLAY = vec3(0.80, 0.60, 0.42);
const int MOST_STEPS = 96;
const float BAND = 1.0 / 40.0;

float rough_distance(vec3 point) {
    return coarse_at(point) - level;
}

// Move along the ray until the surface may be near. Interpolated distances can be too large by most of a cell.
float skip(vec3 direction, float t, float end) {
    for (int n = 0; n < 4 * MOST_STEPS && t < end; n++) {
        float safe = rough_distance(eye + t * direction) - 0.75 * cell;
        if (safe < 0.1 * cell) break;
        t += safe + 0.1 * cell;
    }
    return t;
}

// The depth of the surface, and in `first` the distance where the ray starts, if it starts on the cut.
float trace(vec3 direction, vec2 ends, bool is_on_cut, out float first) {
    float t = ends.x, stride = 0.0, before = 1.0;
    first = NOTHING;
    for (int n = min(channel, 0); n < MOST_STEPS; n++) {
        if (n > 0 || !is_on_cut) t = skip(direction, t, ends.y);
        if (t >= ends.y) return NOTHING;
        float d = field_at(eye + t * direction, 0).x - level;
        if (n == 0) first = d;
        float footprint = max(t * fragment.z / focal, 1e-6);
        // A secant step, as the field's gradient is only about 1.
        if (d < 0.0) return t + stride * d / (before - d);
        if (d < 0.3 * footprint) return t + d;
        stride = d + 0.5 * footprint * (1.0 + float(n) / 16.0);
        before = d;
        t += stride;
    }
    return t;
}

float openness(vec3 point, vec3 normal) {
    float sum = 0.0, base = rough_distance(point);
    for (int n = 1; n <= 4; n++) {
        float height = 0.018 * float(n);
        sum += clamp((rough_distance(point + height * normal) - base) / height + 0.15, 0.0, 1.0);
    }
    return sum / 4.0;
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
    float first, depth = trace(direction, ends, is_on_cut, first);
    if (depth < NOTHING && depth > ends.x && !is_picking) {
        vec3 point = eye + depth * direction, normal = normal_at(point);
        float open = openness(point, normal);
        shade = shows_gradient ? (0.5 + 0.5 * normal) * (0.6 + 0.4 * open) : lit(CLAY, normal, direction, open);
    }
    if (is_on_cut) {
        float cover = first < 0.0 ? 1.0 : 0.55 * exp(-12.0 * first);
        shade = mix(shade, bands(first, ends.x / focal), cover);
        depth = ends.x;
    }
    finish(shade, depth);
}
