// The numbers of a shape's colours, laid out as `data` is.
uniform highp sampler2DArray paints;

vec4 paint_texel(int i) {
    return texelFetch(paints, texel_at(i), 0);
}
