// Formatting numbers and sources as text.

export const formatInteger = (number) => number.toLocaleString("en");

export function formatCount(count, noun) {
  return `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** Integers in full, and other numbers to four significant digits. */
export function formatNumber(value) {
  const number = Number(value);
  if (Number.isInteger(number)) return String(value);
  const magnitude = Math.abs(number);
  if (magnitude < 1e-3 || magnitude >= 1e9) return number.toExponential(2);
  return magnitude >= 1000 ? number.toFixed(0) : String(Number(number.toPrecision(4)));
}

/** For a narrow column, which a timestamp would overflow. */
export function formatCompactNumber(number) {
  return Math.abs(number) >= 1e7 ? number.toExponential(2).replace("+", "") : formatNumber(number);
}

export function formatSource(file, line, id) {
  const location = line > 1 ? `${file}:${line}` : (file ?? "");
  return id ? `${location}, id ${id}` : location;
}
