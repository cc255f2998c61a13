// A reply's counts, rates and times, in words.

/** @param {number} value @param {number} [digits] */
function number(value, digits = 0) {
  return value.toLocaleString("en", { maximumFractionDigits: digits });
}

/** @param {number} count */
function tokens(count) {
  return `${number(count)} ${count === 1 ? "token" : "tokens"}`;
}

/** @param {number} perSecond */
function rate(perSecond) {
  return `${number(perSecond, perSecond < 100 ? 1 : 0)} tokens/s`;
}

/** @param {number} ms */
export function duration(ms) {
  const seconds = Math.max(Math.round(ms / 1000), 1);
  return seconds < 60 ? `${seconds} s` : `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
}

/** @param {import("./reply.js").Progress} progress  `processed` includes what was cached */
export function describeProgress({ total, cache, processed, time_ms: ms }) {
  const text = `Reading the prompt: ${number(processed)} of ${tokens(total)}`;
  if (processed <= cache || processed >= total || !(ms > 0)) return text;
  const perMs = (processed - cache) / ms;
  return `${text} · ${rate(perMs * 1000)} · ${duration((total - processed) / perMs)} left`;
}

/** @param {Record<string, number>} timings  llama-server's */
export function describeSpeed({ predicted_n: count, predicted_per_second: perSecond }) {
  if (!(count > 0)) return "";
  return count > 1 && perSecond > 0 ? `${rate(perSecond)} · ${tokens(count)}` : tokens(count);
}

/** @param {Record<string, number>} timings */
export function describePrompt({ prompt_n: count, prompt_per_second: perSecond, cache_n: cached }) {
  if (!(count > 0 && perSecond > 0)) return "";
  const read = `Prompt: ${tokens(count)} at ${rate(perSecond)}`;
  return cached > 0 ? `${read}, and ${number(cached)} from the cache` : read;
}
