vec4 four_from(int i) {
    return vec4(inr_texel(i).x, inr_texel(i + 1).x, inr_texel(i + 2).x, inr_texel(i + 3).x);
}

// The product rule, for a value with its derivatives along `axes`, and a factor with its derivative along axis d.
vec4 times_factor(vec4 product, vec2 factor, int d, ivec3 axes) {
    return product * factor.x + vec4(0, equal(axes, ivec3(d))) * product.x * factor.y;
}

// The cubic spline through a grid of samples. The data has its B-spline coefficients, a channel after another, with
// one more than the samples at each end of each axis.
void inr_model(float u[INR_DIMS], ivec3 axes, int channel, out vec4 values[INR_SHOWN]) {
    mat2x4 splines[INR_DIMS];
    int start = 0, size = 1, strides[INR_DIMS];
    for (int d = INR_DIMS - 1; d >= 0; d--) {
        float last = float(SAMPLES[d] - 1);
        float t = clamp(u[d] * SAMPLE_SCALE[d] + SAMPLE_SHIFT[d], 0.0, last);
        float span = max(min(floor(t), last - 1.0), 0.0);
        mat2x4 b[1];
        inr_basis(t - span, 3, SAMPLE_SCALE[d], b);
        splines[d] = b[0];
        strides[d] = size;
        start += int(span) * size;
        size *= max(SAMPLES[d], 2) + 2;
    }
    for (int k = 0; k < INR_SHOWN; k++) values[k] = vec4(0);
    for (int line = 0; line < 1 << (2 * INR_DIMS - 2); line++) {
        vec4 weight = vec4(1, 0, 0, 0);
        int place = start + channel * size;
        for (int d = 0; d < INR_DIMS - 1; d++) {
            int j = (line >> (2 * d)) & 3;
            weight = times_factor(weight, vec2(splines[d][0][j], splines[d][1][j]), d, axes);
            place += j * strides[d];
        }
        for (int k = 0; k < INR_SHOWN; k++, place += size) {
            values[k] += times_factor(weight, four_from(place) * splines[INR_DIMS - 1], INR_DIMS - 1, axes);
        }
    }
}
