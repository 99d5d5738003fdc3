// A batchwell client for Node.js. docs/protocol.md specifies what it reads.

import { decodeMultiStream } from "@msgpack/msgpack";

const TYPED_ARRAYS = {
  float16: globalThis.Float16Array, // Node.js 24 and later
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

/** Yield one pass as `{step, x, y, index, weight, fields}`. Each array is `{shape, values}`. */
export async function* batches(server, name, options = {}, token = undefined) {
  const url = `${server}/v1/datasets/${name}/stream?${new URLSearchParams(options)}`;
  const response = await fetch(url, { headers: token ? { Authorization: `Bearer ${token}` } : {} });
  if (!response.ok) throw new Error((await response.json()).detail);

  for await (const frame of decodeMultiStream(response.body)) {
    if (frame.type === "end") return;
    if (frame.type === "error") throw new Error(frame.detail);
    if (frame.type !== "batch") continue;
    const { step, x, y, index, weight, fields = {} } = frame;
    yield { step, ...decodeArrays({ x, y, index, weight }), fields: decodeArrays(fields) };
  }
  throw new Error("The stream was cut before its end marker.");
}

function decodeArrays(arrays) {
  const present = Object.entries(arrays).filter(([, array]) => array !== undefined);
  return Object.fromEntries(present.map(([name, array]) => [name, decodeArray(array)]));
}

function decodeArray({ dtype, shape, data }) {
  const TypedArray = TYPED_ARRAYS[dtype];
  if (!TypedArray) throw new Error(`This version of Node.js has no ${dtype} arrays.`);
  // A typed array must be aligned and `data` is not, so copy it.
  return { shape, values: new TypedArray(new Uint8Array(data).buffer) };
}
