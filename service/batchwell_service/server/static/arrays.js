// Helpers for plain and typed arrays.

export const createRange = (length) => Array.from({ length }, (_, index) => index);

export const computeSum = (numbers) => numbers.reduce((sum, number) => sum + number, 0);

export const countElements = (shape) => shape.reduce((product, size) => product * size, 1);

/** Return `[minimum, maximum]`. */
export function findExtent(numbers) {
  let [minimum, maximum] = [Infinity, -Infinity];
  for (const number of numbers) {
    if (number < minimum) minimum = number;
    if (number > maximum) maximum = number;
  }
  return [minimum, maximum];
}

/** Return one row of a decoded `{shape, values}` array, as `{shape, values}`. */
export function getRow({ shape, values }, row) {
  const rowShape = shape.slice(1);
  const size = countElements(rowShape);
  return { shape: rowShape, values: values.subarray(row * size, (row + 1) * size) };
}
