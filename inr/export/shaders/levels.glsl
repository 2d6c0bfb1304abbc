// With z = bias + the sum of the levels, the model is z[:C] + mlp(z[C:]). A level is a sum over terms of a weight
// times a product of 1-D splines. inr/export/texels.py has the layout that inr_texel reads.
// A value and its derivatives along three `axes` share a vec4. They cost little beside the reading of the texels.

// Of z, only INR_SHOWN channels and the MLP's inputs are summed.
#define INR_WIDTH (INR_SHOWN + INR_HIDDEN)
const int INR_DENSE_HEAD = INR_LEVELS * (1 + INR_DIMS);

int inr_row_of_z(int k, int channel) {
    return k < INR_SHOWN ? channel + k : INR_CHANNELS + k - INR_SHOWN;
}

// The place of a patch's terms, and the number of their groups of four.
ivec2 inr_terms_of(int blocks, int number) {
    int block = number >> INR_BLOCK_BITS, within = number - (block << INR_BLOCK_BITS);
    vec4 pair = inr_texel(int(inr_texel(blocks + (block >> 2))[block & 3]) + (within >> 1));
    return ivec2((number & 1) == 0 ? pair.xy : pair.zw);
}

void inr_add_level(int head, float u[INR_DIMS], ivec3 axes, int channel, inout vec4 z[INR_WIDTH]) {
    ivec4 level = ivec4(inr_texel(head));
    mat2x4 splines[INR_DIMS * INR_QUADS];
    ivec4 firsts[INR_DIMS], seconds[INR_DIMS];
    int corners = 1;
    for (int d = 0; d < INR_DIMS; d++) {
        vec4 knots = inr_texel(head + 1 + d);
        float t = clamp(u[d], 0.0, 1.0) * knots.x + knots.y;
        float span = clamp(floor(t), 0.0, knots.z - 1.0);
        mat2x4 b[INR_QUADS];
        inr_basis(t - span, level.x, knots.x, b);
        for (int q = 0; q < INR_QUADS; q++) splines[d * INR_QUADS + q] = b[q];
        int place = int(knots.w) + 2 * int(span);
        firsts[d] = ivec4(inr_texel(place));
        seconds[d] = firsts[d];
        if (firsts[d].w <= level.x) {  // The span's coefficients lie in two patches.
            seconds[d] = ivec4(inr_texel(place + 1));
            corners *= 2;
        }
    }
    for (int corner = 0; corner < corners; corner++) {
        mat2x4 own[INR_DIMS * INR_QUADS];  // The splines whose coefficients this patch has.
        int rows[INR_DIMS], number = 0, bits = corner;
        for (int d = 0; d < INR_DIMS; d++) {
            ivec4 taps = (bits & 1) == 0 ? firsts[d] : seconds[d];
            bits >>= int(firsts[d].w <= level.x);
            number += taps.x;
            rows[d] = taps.y;
            for (int q = 0; q < INR_QUADS; q++) {
                vec4 j = INR_LANES + float(4 * q), is_own = step(float(taps.z), j) - step(float(taps.w), j);
                own[d * INR_QUADS + q] = matrixCompMult(splines[d * INR_QUADS + q], mat2x4(is_own, is_own));
            }
        }
        ivec2 terms = inr_terms_of(level.y, number);
        for (int group = 0; group < terms.y; group++) {
            int place = terms.x + group * level.w;
            vec4 product = vec4(1);
            mat3x4 derivatives = mat3x4(0);
            for (int d = 0; d < INR_DIMS; d++) {
                mat2x4 s = mat2x4(0);
                for (int q = 0; q < INR_QUADS; q++) {
                    int i = place + rows[d] + 4 * q;
                    mat4 taps = mat4(inr_texel(i), inr_texel(i + 1), inr_texel(i + 2), inr_texel(i + 3));
                    s += taps * own[d * INR_QUADS + q];
                }
                for (int n = 0; n < 3; n++) derivatives[n] = axes[n] == d ? product * s[1] : derivatives[n] * s[0];
                product *= s[0];
            }
            for (int k = 0; k < INR_WIDTH; k++) {
                vec4 weights = inr_texel(place + level.z + inr_row_of_z(k, channel));
                z[k] += vec4(dot(weights, product), weights * derivatives);
            }
        }
    }
}

#if INR_LAYERS > 0
vec4 inr_silu(vec4 x) {
    float sigmoid = 1.0 / (1.0 + exp(-max(x.x, -80.0)));
    return sigmoid * vec4(x.x, x.yzw * (1.0 + x.x * (1.0 - sigmoid)));
}

void inr_add_mlp(int channel, inout vec4 z[INR_WIDTH]) {
    vec4 hidden[INR_WIDEST], inputs[INR_WIDEST + 3];
    for (int k = 0; k < INR_HIDDEN; k++) hidden[k] = z[INR_SHOWN + k];
    for (int n = 0; n < INR_LAYERS; n++) {
        ivec4 layer = ivec4(inr_texel(INR_DENSE_HEAD + n));
        int groups = (layer.x + 3) / 4;
        for (int i = 0; i < 4 * groups; i++) inputs[i] = i < layer.x ? inr_silu(hidden[i]) : vec4(0);
        for (int k = 0; k < layer.y; k++) {
            int place = layer.z + k * (1 + groups);
            vec4 sum = vec4(inr_texel(place).x, 0, 0, 0);
            for (int g = 0; g < groups; g++) {
                int i = 4 * g;
                sum += mat4(inputs[i], inputs[i + 1], inputs[i + 2], inputs[i + 3]) * inr_texel(place + 1 + g);
            }
            hidden[k] = sum;
        }
    }
    for (int k = 0; k < INR_SHOWN; k++) z[k] += hidden[channel + k];
}
#endif

// INR_SHOWN channels from `channel` on, at the point u of the unit cube, with their derivatives along `axes`.
void inr_model(float u[INR_DIMS], ivec3 axes, int channel, out vec4 values[INR_SHOWN]) {
    vec4 z[INR_WIDTH];
    int bias = int(inr_texel(INR_DENSE_HEAD + INR_LAYERS).x);
    for (int k = 0; k < INR_WIDTH; k++) z[k] = vec4(inr_texel(bias + inr_row_of_z(k, channel)).x, 0, 0, 0);
    // A compiler cannot know that `channel` is never negative, and so keeps one copy of a level. Mesa
    // would take minutes to compile one for each.
    for (int level = min(channel, 0); level < INR_LEVELS; level++) {
        inr_add_level(level * (1 + INR_DIMS), u, axes, channel, z);
    }
#if INR_LAYERS > 0
    inr_add_mlp(channel, z);
#endif
    for (int k = 0; k < INR_SHOWN; k++) values[k] = z[k];
}
