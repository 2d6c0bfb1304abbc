// The page's numbers: one long array, laid out in the rows and layers of a texture.
uniform highp sampler2DArray data;

ivec3 texel_at(int i) {
    return ivec3(i & (ROW - 1), (i >> ROW_BITS) & (ROW - 1), i >> (2 * ROW_BITS));
}

vec4 inr_texel(int i) {
    return texelFetch(data, texel_at(i), 0);
}
