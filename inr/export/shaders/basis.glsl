// The uniform B-splines that are not zero at fraction f of a span, by the Cox-de Boor recursion, four to a vector.
// Column 0 of each matrix has their values, and column 1 their derivatives times `rate`.
#define INR_QUADS ((INR_TAPS + 3) / 4)
const vec4 INR_LANES = vec4(0, 1, 2, 3);

void inr_basis(float f, int degree, float rate, out mat2x4 b[INR_QUADS]) {
    for (int q = 0; q < INR_QUADS; q++) b[q] = mat2x4(vec4(q == 0, 0, 0, 0), vec4(0));
    for (float k = 1.0; k <= float(degree); k++) {
        float carried = 0.0;
        for (int q = 0; q < INR_QUADS; q++) {
            vec4 own = b[q][0], before = vec4(carried, own.xyz), j = INR_LANES + float(4 * q);
            b[q] = mat2x4(((f + k - j) * before + (j + 1.0 - f) * own) / k, rate * (before - own));
            carried = own.w;
        }
    }
}
