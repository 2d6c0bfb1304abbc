// The page's numbers: one long array, laid out in the rows of a texture.
uniform highp sampler2D data;

ivec2 texel_at(int i) {
    return ivec2(i & (ROW - 1), i >> ROW_BITS);
}

vec4 inr_texel(int i) {
    return texelFetch(data, texel_at(i), 0);
}
