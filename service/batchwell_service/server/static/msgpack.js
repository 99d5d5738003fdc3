// The subset of msgpack that batches and stored rows use.

const TYPED_ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
};

/** Return the maps in `buffer`. Each `{dtype, shape, data}` becomes `{shape, values}`. */
export function decodeFrames(buffer) {
  let offset = 0;
  const readBytes = (length) => buffer.slice(offset, (offset += length));
  const readUint = (size) =>
    new Uint8Array(readBytes(size)).reduce((sum, byte) => sum * 256 + byte);
  const readString = (length) => new TextDecoder().decode(readBytes(length));
  const readArray = (length) => Array.from({ length }, readValue);

  function readMap(length) {
    const map = Object.fromEntries(Array.from({ length }, () => [readValue(), readValue()]));
    if (!(map.data instanceof ArrayBuffer)) return map;
    return { shape: map.shape, values: createTypedArray(map.dtype, map.data) };
  }

  function readValue() {
    const tag = readUint(1);
    if (tag < 0x80) return tag;
    if (tag < 0x90) return readMap(tag - 0x80);
    if (tag < 0xa0) return readArray(tag - 0x90);
    if (tag < 0xc0) return readString(tag - 0xa0);
    if (tag === 0xc0) return null;
    if (tag >= 0xc4 && tag <= 0xc6) return readBytes(readUint(1 << (tag - 0xc4)));
    if (tag >= 0xcc && tag <= 0xcf) return readUint(1 << (tag - 0xcc));
    if (tag >= 0xd9 && tag <= 0xdb) return readString(readUint(1 << (tag - 0xd9)));
    if (tag >= 0xde && tag <= 0xdf) return readMap(readUint(2 << (tag - 0xde)));
    throw new Error("The server's response is not a valid batch.");
  }

  const frames = [];
  while (offset < buffer.byteLength) frames.push(readValue());
  return frames;
}

function createTypedArray(dtype, data) {
  // Not every browser has Float16Array.
  if (dtype === "float16") return Float32Array.from(new Uint16Array(data), decodeFloat16);
  return new TYPED_ARRAYS[dtype](data);
}

function decodeFloat16(bits) {
  const sign = bits & 0x8000 ? -1 : 1;
  const exponent = (bits >> 10) & 0x1f;
  const fraction = (bits & 0x3ff) / 1024;
  if (exponent === 0) return sign * fraction * 2 ** -14;
  if (exponent === 0x1f) return fraction ? NaN : sign * Infinity;
  return sign * (1 + fraction) * 2 ** (exponent - 15);
}
