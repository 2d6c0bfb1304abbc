vec4 four_from(int i, int stride) {
    return vec4(inr_texel(i).x, inr_texel(i + stride).x, inr_texel(i + 2 * stride).x, inr_texel(i + 3 * stride).x);
}

// The product rule, for a value with its derivatives along `axes`, and a factor with its derivative along axis d.
vec4 times_factor(vec4 product, vec2 factor, int d, ivec3 axes) {
    return product * factor.x + vec4(0, equal(axes, ivec3(d))) * product.x * factor.y;
}

// The cubic spline through a grid of samples along the axes SMOOTH, at the nearest sample along any others. The data has
// its B-spline coefficients, a channel after another, with one more than the samples at each end of each smooth axis.
void inr_model(float u[INR_DIMS], ivec3 axes, int channel, out vec4 values[INR_SHOWN]) {
    const int LAST = SMOOTH.length() - 1;
    mat2x4 splines[LAST + 1];
    int start = channel * CHANNEL_STRIDE;
    for (int d = 0; d < INR_DIMS; d++) {
        float t = clamp(u[d] * SAMPLE_SCALE[d] + SAMPLE_SHIFT[d], 0.0, float(SAMPLES[d] - 1));
        start += int(round(t)) * NEAREST_STRIDES[d];
    }
    for (int n = 0; n <= LAST; n++) {
        int d = SMOOTH[n];
        float last = float(SAMPLES[d] - 1);
        float t = clamp(u[d] * SAMPLE_SCALE[d] + SAMPLE_SHIFT[d], 0.0, last);
        float span = max(min(floor(t), last - 1.0), 0.0);
        mat2x4 b[1];
        inr_basis(t - span, 3, SAMPLE_SCALE[d], b);
        splines[n] = b[0];
        start += int(span) * STRIDES[n];
    }
    for (int k = 0; k < INR_SHOWN; k++) values[k] = vec4(0);
    for (int line = 0; line < 1 << (2 * LAST); line++) {
        vec4 weight = vec4(1, 0, 0, 0);
        int place = start;
        for (int n = 0; n < LAST; n++) {
            int j = (line >> (2 * n)) & 3;
            weight = times_factor(weight, vec2(splines[n][0][j], splines[n][1][j]), SMOOTH[n], axes);
            place += j * STRIDES[n];
        }
        for (int k = 0; k < INR_SHOWN; k++, place += CHANNEL_STRIDE) {
            values[k] += times_factor(weight, four_from(place, STRIDES[LAST]) * splines[LAST], SMOOTH[LAST], axes);
        }
    }
}
