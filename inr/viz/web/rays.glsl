// What the 3-D views share. Space has the field's box about its origin, with a longest side of 1.
uniform mat3 camera;  // Columns: right, up, and towards the viewer.
uniform vec3 eye;
uniform float focal;  // In CSS pixels.
uniform ivec3 space_axes;  // The field's axis along each of those of space.
uniform vec3 sides;  // Negative where that axis runs backwards.
uniform vec3 reach;  // Rays are followed from -reach to reach.
uniform vec4 cut;  // What has dot(cut.xyz, point) > cut.w is cut away.
uniform highp sampler3D coarse;  // Samples that the hardware interpolates, for the steps that need no precision.
uniform vec3 coarse_scale, coarse_shift;
uniform float cell;  // Their spacing.
uniform bool is_picking;

const float NOTHING = 1e9;

float coarse_at(vec3 point) {
    return textureLod(coarse, point * coarse_scale + coarse_shift, 0.0).x;
}

// The first shown channel, and its gradient in space.
vec4 field_at(vec3 point) {
    float u[INR_DIMS] = at;
    for (int n = 0; n < 3; n++) u[space_axes[n]] = 0.5 + point[n] / sides[n];
    return transpose(field(u, space_axes))[0] / vec4(1, sides);
}

vec3 unit(vec3 gradient) {
    return gradient / max(length(gradient), 1e-30);
}

vec3 ray_direction() {
    return normalize(camera * vec3(pixel(), -focal));
}

// Where a ray enters and leaves the box, less what is cut away. `is_on_cut` tells that it enters through the cut.
vec2 interval(vec3 direction, out bool is_on_cut) {
    vec3 inverse_direction = 1.0 / (direction + vec3(equal(direction, vec3(0))) * 1e-20);
    vec3 middle = -eye * inverse_direction, half_length = reach * abs(inverse_direction);
    vec3 near = middle - half_length, far = middle + half_length;
    vec2 ends = vec2(max(max(near.x, near.y), max(near.z, 0.0)), min(min(far.x, far.y), far.z));
    float rate = dot(cut.xyz, direction), crossing = (cut.w - dot(cut.xyz, eye)) / (rate == 0.0 ? 1e-20 : rate);
    is_on_cut = rate < 0.0 && crossing > ends.x;
    return rate < 0.0 ? vec2(max(ends.x, crossing), ends.y) : vec2(ends.x, min(ends.y, crossing));
}

// A key light, a fill, a rim and the sky. All move with the camera. `open` is the share of the sky that is seen.
const vec3 KEY = normalize(vec3(-0.5, 0.65, 0.6));

vec3 lit(vec3 albedo, vec3 normal, vec3 direction, float open) {
    vec3 n = unit(normal * camera), view = -unit(vec3(pixel(), -focal));
    vec3 light = mix(vec3(0.10, 0.09, 0.09), vec3(0.24, 0.27, 0.33), 0.5 + 0.5 * n.y) * open * open;
    light += vec3(0.92, 0.87, 0.78) * max(dot(n, KEY), 0.0) * (0.25 + 0.75 * open);
    light += vec3(0.10, 0.14, 0.22) * max(dot(n, normalize(vec3(0.8, -0.1, 0.5))), 0.0) * open;
    float highlight = 0.16 * pow(max(dot(n, normalize(KEY + view)), 0.0), 48.0);
    float rim = 0.22 * pow(1.0 - clamp(dot(n, view), 0.0, 1.0), 4.0);
    return to_srgb(albedo * light + (highlight + rim * vec3(0.5, 0.7, 1.0)) * open);
}

vec3 backdrop() {
    vec2 away = pixel() / focal;
    return BACKGROUND + vec3(0.085, 0.095, 0.115) * exp(-9.0 * dot(away, away));
}

// Write the colour or, when the pointer asks, the bytes of the depth.
void finish(vec3 shade, float depth) {
    colour = is_picking ? vec4((uvec4(floatBitsToUint(depth)) >> uvec4(0, 8, 16, 24)) & 255u) / 255.0 : vec4(shade, 1);
}
