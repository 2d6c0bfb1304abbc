// What the views share: where a fragment lies, and how values become colours.
uniform vec3 fragment;  // CSS pixels from the middle of the pane, y up, are gl_FragCoord.xy * z + xy.
uniform float at[INR_DIMS];  // The point of the unit cube that the cuts pass through.
uniform vec4 has_sinh, sinh_scale, sinh_offset, window_scale, window_offset;
uniform sampler2D colour_map, gradient_map;
uniform bool shows_gradient;
uniform bool has_labels;  // Shares of the window are then the codes of labels.
out vec4 colour;

const vec3 BACKGROUND = vec3(13, 15, 19) / 255.0;

vec2 pixel() {
    return gl_FragCoord.xy * fragment.z + fragment.xy;
}

// From the model's units to shares of the window.
vec4 windowed(vec4 value) {
    return mix(value, sinh(sinh_scale * value + sinh_offset), bvec4(has_sinh)) * window_scale + window_offset;
}

// The derivative of the step before the window.
vec4 stretch(vec4 value) {
    return mix(vec4(1), sinh_scale * cosh(sinh_scale * value + sinh_offset), bvec4(has_sinh));
}

vec3 look_up(sampler2D map, float share) {
    float stops = float(textureSize(map, 0).x);
    return textureLod(map, vec2((0.5 + clamp(share, 0.0, 1.0) * (stops - 1.0)) / stops, 0.5), 0.0).rgb;
}

vec3 mapped(float share) {
    return look_up(colour_map, share);
}

// Hues a golden angle apart, in three brightnesses and two strengths; and black for 0.
vec3 label_colour(float code) {
    float middle = 0.62 - 0.13 * mod(code - 1.0, 3.0), strength = 0.34 - 0.12 * mod(floor(code / 13.0), 2.0);
    return code == 0.0 ? vec3(0) : middle + strength * cos(6.2832 * (fract(0.618034 * code) + vec3(0, 0.33, 0.67)));
}

vec3 to_srgb(vec3 light) {
    light = clamp(light, 0.0, 1.0);
    return mix(12.92 * light, 1.055 * pow(light, vec3(1.0 / 2.4)) - 0.055, step(0.0031308, light));
}
