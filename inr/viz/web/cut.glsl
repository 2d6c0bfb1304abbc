// The field on a plane along two of its axes; or, for a field of one axis, its graph.
uniform ivec2 plane;
uniform vec2 centre, per_pixel;  // In the unit cube. Up a graph, in shares of the window.
uniform vec2 shear;  // The cotangent and the cosecant of the angle between the two axes in the world.
uniform highp sampler2D envelope;  // Of a graph with many samples to a pixel: the least and the greatest in each.
uniform bool has_envelope;
uniform vec3 missing_colour;
uniform vec2 margin;  // Half a sample: so far a grid reaches beyond the unit cube.
uniform ivec3 gradient_axes;
uniform vec3 gradient_scale;  // Zero for an axis that the field lacks.
uniform vec4 gradient_weights;  // Of the channels, so that 1 is the top of the colour map.
uniform bool is_nearest, is_linear, is_premultiplied, has_contours;

const float CONTOURS = 12.0;

vec3 picture_colour(vec4 shares) {
    vec3 light = COLOURS == 3 ? shares.rgb : shares.rrr;
    light = is_linear ? to_srgb(light) : clamp(light, 0.0, 1.0);
    if (INR_SHOWN == 1) return mapped(light.r);
    if (INR_SHOWN == COLOURS) return light;
    float alpha = clamp(shares[INR_SHOWN - 1], 0.0, 1.0);
    vec2 square = floor(pixel() / 10.0);
    return light * (is_premultiplied ? 1.0 : alpha) + (0.7 + 0.2 * mod(square.x + square.y, 2.0)) * (1.0 - alpha);
}

// The curve is inked from its lowest to its highest point over the width of the line.
vec3 graph_colour(vec2 point) {
    float lowest = 1e30, highest = -1e30;
    for (int n = -1; n <= 0 && has_envelope; n++) {
        int width = textureSize(envelope, 0).x, column = int(pixel().x + 0.5 * float(width + 1)) + n;
        vec2 ends = texelFetch(envelope, ivec2(clamp(column, 0, width - 1), 0), 0).xy;
        ends = vec2(windowed(vec4(ends.x)).x, windowed(vec4(ends.y)).x);
        lowest = min(lowest, min(ends.x, ends.y));
        highest = max(highest, max(ends.x, ends.y));
    }
    for (float n = -2.0; n <= 2.0 && !has_envelope; n++) {
        float u[INR_DIMS];
        u[0] = point.x + 0.35 * n * per_pixel.x;
        if (is_nearest) snap(u);
        mat4 found = field(u, ivec3(0));
        vec4 value = found[0], derivative = found[1];
        float share = shows_gradient ? length(derivative * stretch(value) * gradient_weights) : windowed(value).x;
        lowest = min(lowest, share);
        highest = max(highest, share);
    }
    float ink = 1.0 - smoothstep(0.3, 1.1, max(lowest - point.y, point.y - highest) / per_pixel.y);
    return mix(BACKGROUND + 0.025, vec3(0.35, 0.68, 1.0), max(ink, point.y < lowest ? 0.12 : 0.0));
}

void main() {
    vec2 point = centre + per_pixel * vec2(pixel().x - shear.x * pixel().y, shear.y * pixel().y);
    colour = vec4(BACKGROUND, 1);
    if (any(greaterThan(abs(point - 0.5), 0.5 + margin))) return;
    float u[INR_DIMS];
    for (int d = 0; d < INR_DIMS; d++) u[d] = d == plane.x ? point.x : d == plane.y ? point.y : at[d];
    if (is_missing(u)) {
        colour.rgb = missing_colour * (INR_DIMS == 1 ? 0.4 : 1.0);
        return;
    }
    if (INR_DIMS == 1) {
        colour.rgb = graph_colour(point);
        return;
    }
    if (is_nearest) snap(u);

    mat4 found = field(u, gradient_axes);
    vec4 value = found[0];
    vec3 gradient = vec3(0), on_screen = vec3(0);
    for (int n = 0; n < 3; n++) {
        vec4 derivative = found[1 + n] * stretch(value);
        gradient[n] = length(derivative * gradient_weights) * gradient_scale[n];
        on_screen[n] = derivative.x * window_scale.x;
    }
    vec4 shares = windowed(value);
    if (shows_gradient) {
        colour.rgb = look_up(gradient_map, length(gradient));
    } else if (has_labels) {
        colour.rgb = label_colour(round(shares.x));
    } else {
        colour.rgb = picture_colour(shares);
        if (has_contours) {
            float away = abs(fract(CONTOURS * shares.x) - 0.5) / (CONTOURS * length(on_screen.xy * per_pixel) + 1e-9);
            colour.rgb *= 0.6 + 0.4 * smoothstep(0.2, 1.0, away);
        }
    }
}
