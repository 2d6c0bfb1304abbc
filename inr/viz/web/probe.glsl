// The field at a list of points, as the bits of floats. Row 0 has the values, and row 1 + d the derivatives along d.
uniform highp sampler2D points;
out uvec4 bits;

void main() {
    ivec2 pixel = ivec2(gl_FragCoord.xy);
    float u[INR_DIMS];
    for (int d = 0; d < INR_DIMS; d++) u[d] = texelFetch(points, ivec2(d, pixel.x), 0).x;
    bits = floatBitsToUint(field(u, ivec3(max(pixel.y - 1, 0)))[min(pixel.y, 1)]);
}
