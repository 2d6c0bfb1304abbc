// A channel of labels. Its samples are small codes, which float32 holds exactly: 0 for the label 0, or 1 + an index.

class Labels {
  static async unpack({ ids, names, lengths, codes }) {
    const words = async (text) => text && new Uint32Array((await inflate(text, 4)).buffer);
    const ends = (await words(lengths)) && Float64Array.from(await words(lengths));
    for (let n = 1; n < ends?.length; n++) ends[n] += ends[n - 1];
    return Object.assign(new Labels(), { ids, names, ends, codes: await words(codes) });
  }

  // The id of the nearest sample, as text. A reduced grid has its own samples too, as runs of equal ones.
  at(field, point, channel) {
    let code = field.samples.values[field.samples.place(field.toUnit(point), channel)];
    if (this.ends) {
      const place = field.axes.reduce((sum, { count }, d) => sum * count + clamp(Math.round(point[d]), 0, count - 1), 0);
      let [low, high] = [0, this.ends.length - 1];
      while (low < high) {
        const middle = (low + high) >> 1;
        if (this.ends[middle] > place) high = middle;
        else low = middle + 1;
      }
      code = this.codes[low];
    }
    return code ? this.ids[code - 1] : "0";
  }
}
