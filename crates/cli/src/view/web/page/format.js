// Figures and users' text, for people.

/** @param {number} value */
export const count = (value) => value.toLocaleString("en", { maximumFractionDigits: 2 });

/** @param {number} value */
export const jobs = (value) => `${count(value)} job${value === 1 ? "" : "s"}`;

/** @param {number} value */
export function bytes(value) {
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), 4);
  const number = value / 1024 ** power;
  return `${Number(number.toFixed(number < 100 && power ? 1 : 0))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 1) return seconds > 0 ? `${Math.ceil(seconds * 1000)} ms` : "0";
  if (seconds < 60) return `${Number(seconds.toFixed(seconds < 10 ? 1 : 0))} s`;
  const [size, large, small, parts] =
    seconds < 3600 ? [1, "min", "s", 60] : seconds < 86400 ? [60, "h", "min", 60] : [3600, "d", "h", 24];
  const units = Math.round(seconds / size);
  return `${Math.floor(units / parts)} ${large}${units % parts ? ` ${units % parts} ${small}` : ""}`;
}

/** @param {string} time */
export const since = (time) => Math.max(Date.now() - Date.parse(time), 0) / 1000;

/** @param {string} time */
export const ago = (time) => (since(time) < 60 ? "just now" : `${duration(since(time)).split(" ", 2).join(" ")} ago`);

/** @param {string} time */
export const clock = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/**
 * Text with its control characters, and those that turn the direction of writing, spelt out.
 * @param {string} text
 */
export const visible = (text) =>
  text.replace(/[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, (character) =>
    character === "\n" || character === "\t" ? character : `\\u{${character.charCodeAt(0).toString(16)}}`,
  );

/**
 * An argument or a path, in which the API gives a byte that is not UTF-8 as NUL and two hex digits.
 * @param {string} text
 */
export const argument = (text) => visible(text.replaceAll("\0", "\\x"));

/**
 * What a job runs, quoted where a shell would need it.
 * @param {Job} job
 */
export function work(job) {
  if (job.members) return `(group of ${job.members.join(", ")})`;
  /** @param {string} word */
  const quote = (word) => (/^[\p{L}\p{N}_./=:,+@%{}-]+$/u.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  return job.command.map(argument).map(quote).join(" ");
}
