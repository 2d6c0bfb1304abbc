// The field as every view reads it: at a point u of the unit cube, in the model's units.
uniform int channel;

#ifdef HAS_MISSING
uniform highp usampler2DArray missing;
#endif

bool is_missing(float u[INR_DIMS]) {
#ifdef HAS_MISSING
    int place = 0;
    for (int d = 0; d < INR_DIMS; d++) {
        float index = clamp(round(u[d] * SAMPLE_SCALE[d] + SAMPLE_SHIFT[d]), 0.0, float(SAMPLES[d] - 1));
        place = place * SAMPLES[d] + int(index);
    }
    return texelFetch(missing, texel_at(place + channel * SAMPLE_COUNT), 0).x != 0u;
#else
    return false;
#endif
}

// Move u to the nearest sample, through which the spline passes.
void snap(inout float u[INR_DIMS]) {
#ifdef SAMPLE_COUNT
    for (int d = 0; d < INR_DIMS; d++) {
        u[d] = (round(u[d] * SAMPLE_SCALE[d] + SAMPLE_SHIFT[d]) - SAMPLE_SHIFT[d]) / SAMPLE_SCALE[d];
    }
#endif
}

// A column for the shown channels, and one for their derivatives along each of `axes`.
mat4 field(float u[INR_DIMS], ivec3 axes) {
    vec4 values[INR_SHOWN];
#ifdef INR_SIDES
    vec4 d = inr_distance(vec3(u[0], u[1], u[2]) * INR_SIDES) * vec4(1, INR_SIDES);
    values[0] = vec4(d.x, d[1 + axes.x], d[1 + axes.y], d[1 + axes.z]);
#else
    inr_model(u, axes, channel, values);
#endif
    mat4 rows = mat4(0);
    for (int k = 0; k < INR_SHOWN; k++) rows[k] = values[k];
    return transpose(rows);
}
