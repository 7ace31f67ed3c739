// What several pages show.

import { button, h, svg } from "./dom.js";
import { count, since } from "./format.js";

/** @param {string} id */
export const jobLink = (id) => `#/job/${id}`;

/** @param {Job} job */
export const hasFailed = ({ report }) => !!report && !(report.outcome === "exited" && report.exit_status === 0);

/** @param {Job} job */
export const runTime = (job) =>
  job.report ? job.report.usage.wall_seconds : job.started_at ? since(job.started_at) : undefined;

/** @param {string} outcome */
export const outcomeName = (outcome) => outcome.replaceAll("_", " ").replace("cpu", "CPU");

/**
 * A job's state, or how it ended.
 * @param {Job} job
 */
export function badge(job) {
  const { report, state, tally } = job;
  let [tone, word] = [state === "queued" || state === "held" ? state : "running", state];
  if (state === "ended") {
    const failed = tally ? tally.failed > 0 : hasFailed(job);
    tone = word = failed ? "failed" : "succeeded";
    if (report && failed) word = outcomeName(report.outcome);
    if (report?.outcome === "exited" && failed) word = `exit ${report.exit_status}`;
    if (report?.outcome === "signaled") word = `signal ${report.signal}`;
    if (report?.outcome === "canceled") tone = "queued";
  }
  return h("span", { class: `badge ${tone}` }, word);
}

/**
 * A bar. Each part begins at its left end, so the longest comes first.
 * @param {number} whole
 * @param {[tone: string, value: number][]} parts
 */
export function meter(whole, ...parts) {
  /** @param {number} value */
  const width = (value) => `${value > 0 ? Math.min(Math.max((100 * value) / whole, 0.6), 100) : 0}%`;
  const bars = parts.map(([tone, value]) => svg("rect", { class: tone, height: "100%", width: width(value) }));
  return svg("svg", { class: "meter", "aria-hidden": "true" }, bars);
}

/**
 * An entry of a legend.
 * @param {string} tone
 * @param {Content[]} content
 */
export const swatch = (tone, ...content) => h("li", {}, h("i", { class: tone }), content);

/** @param {Tally} tally */
export const total = (tally) => Object.values(tally).reduce((sum, jobs) => sum + jobs);

/** @param {Tally} tally */
export function tallyBar(tally) {
  const states = /** @type {const} */ (["succeeded", "failed", "running", "queued", "held"]).filter((it) => tally[it]);
  // A state with few jobs still gets a sliver.
  const widths = states.map((state) => Math.max(tally[state], total(tally) / 100));
  /** @type {[string, number][]} */
  const parts = states.map((state, at) => [state, widths.slice(0, at + 1).reduce((sum, width) => sum + width)]);
  const legend = states.map((state) => swatch(state, `${count(tally[state])} ${state}`));
  return [meter(parts.at(-1)?.[1] ?? 1, ...parts.reverse()), h("ul", { class: "legend" }, legend)];
}

/**
 * Options for the next submit, with a button that copies them.
 * @param {string} lead
 * @param {string} options
 */
export const advice = (lead, options) =>
  h("p", { class: "advice" }, lead, h("code", {}, options), button("copy", "Copy", { class: "quiet" }));
