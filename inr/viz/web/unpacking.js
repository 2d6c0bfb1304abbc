// Arrays from the text that inr/viz/packing.py writes.

const product = (numbers) => numbers.reduce((a, b) => a * b, 1);
const clamp = (x, low, high) => Math.min(Math.max(x, low), high);
const range = (count) => Array.from({ length: count }, (_, n) => n);

// The bytes of items that have `width` planes in the text and take `stride` bytes each in the result.
async function inflate(text, width = 1, stride = width) {
  const characters = atob(text),
    deflated = new Uint8Array(characters.length);
  for (let i = 0; i < deflated.length; i++) deflated[i] = characters.charCodeAt(i);
  const stream = new Blob([deflated]).stream().pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  const count = planes.length / width,
    bytes = new Uint8Array(count * stride);
  for (let plane = 0; plane < width; plane++) {
    for (let i = 0; i < count; i++) bytes[i * stride + plane] = planes[plane * count + i];
  }
  return bytes;
}

// The samples in the model's units, a channel after another.
async function unpackSamples({ shape, channels, width, codes }) {
  const numbers = new Int32Array((await inflate(codes, width, 4)).buffer);
  for (let i = 0; i < numbers.length; i++) numbers[i] = (numbers[i] >>> 1) ^ -(numbers[i] & 1);
  shape.forEach((size, axis) => {
    const stride = product(shape.slice(axis + 1));
    for (let start = 0; start < numbers.length; start += size * stride) {
      for (let i = start + stride; i < start + size * stride; i++) numbers[i] += numbers[i - stride];
    }
  });
  const values = new Float32Array(numbers.buffer),
    count = product(shape);
  channels.forEach(({ centre, spread, levels }, c) => {
    for (let i = c * count; i < (c + 1) * count; i++) {
      values[i] = centre + spread * (levels ? Math.sinh(numbers[i] / levels) : numbers[i]);
    }
  });
  return values;
}
