// Print a pass as one line of JSON per batch:
//
//     npm install --no-package-lock
//     node main.js iris 'split=test&batch_size=8'

import { batches } from "./batchwell.js";

const [name = "iris", options = ""] = process.argv.slice(2);
const { BATCHWELL_URL = "http://localhost:8000", BATCHWELL_TOKEN } = process.env;

// JSON.stringify calls this for every value, and cannot encode typed arrays itself.
function replaceArray(key, value) {
  return ArrayBuffer.isView(value?.values) ? Array.from(value.values, Number) : value;
}

try {
  for await (const batch of batches(BATCHWELL_URL, name, options, BATCHWELL_TOKEN)) {
    console.log(JSON.stringify({ shape: batch.x?.shape, ...batch }, replaceArray));
  }
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
}
