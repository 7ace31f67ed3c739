// Why a job died or is slow: the explanation, and the recording that it rests on.

import { get, jobPath, query } from "./api.js";
import { Chart } from "./chart.js";
import { h, patch, prose } from "./dom.js";
import { bytes, capital, count, duration, visible } from "./format.js";
import { advice, hasFailed, meter } from "./parts.js";

/** How many processes are named, besides a victim. */
const LARGEST = 6;

/** @param {Series} series */
const isUsed = ({ values }) => values.some(Boolean);

/**
 * How fast a total grew before each sample. Samples that are very close share a rate, which would else be noise.
 * @param {Sample[]} samples
 * @param {(sample: Sample) => number | undefined} total
 */
function rates(samples, total) {
  const shortest = (samples.at(-1)?.seconds ?? 0) / 40;
  /** @type {(number | undefined)[]} */
  const values = [];
  let [then, before] = [0, 0];
  samples.forEach((sample, at) => {
    const [now, span] = [total(sample), sample.seconds - then];
    if (now === undefined || span <= 0 || span < shortest) return;
    while (values.length <= at) values.push(Math.max(now - before, 0) / span);
    [then, before] = [sample.seconds, now];
  });
  return samples.map((_, at) => values[at] ?? values.at(-1));
}

/**
 * @param {Recording} recording
 * @returns {Plot}
 */
function memoryPlot({ samples, limits, signs }) {
  const { memory_bytes: own, swap_bytes: swap = 0, ancestor_memory_bytes: outer } = limits;
  const mine = own === undefined ? undefined : { name: swap ? "limit with swap" : "limit", value: own + swap };
  const shared = outer === undefined ? undefined : { name: "limit around the job", value: outer };
  const name = visible(samples.findLast((it) => it.largest)?.largest?.name ?? "");
  const peak = Math.max(...samples.map((it) => it.anonymous_bytes + it.shared_bytes));
  // The largest process gets a line of its own only where the others are worth seeing.
  const hasCompany = samples.some((it) => it.largest && it.anonymous_bytes - it.largest.memory_bytes > peak / 10);
  const largest = samples.map((it) => (hasCompany ? it.largest?.memory_bytes : undefined));
  /** @type {Series[]} */
  const series = [
    { name: "processes", tone: "blue", values: samples.map((it) => it.anonymous_bytes), label: hasCompany ? "" : name },
    {
      name: "/dev/shm and shared",
      tone: "orange",
      values: samples.map((it) => it.shared_bytes),
      label: "shared memory",
    },
    { name: "swap", tone: "violet", values: samples.map((it) => it.swap_bytes) },
    { name: "kernel", tone: "teal", values: samples.map((it) => it.kernel_bytes) },
    { name: "cache", tone: "grey", values: samples.map((it) => it.cache_bytes) },
    { name: "largest process", tone: "ink", values: largest, line: true, label: `largest process: ${name}` },
  ];
  const [times, limit] = [samples.map((it) => it.seconds), mine ?? shared];
  return { title: "Memory", unit: "bytes", times, series: series.filter(isUsed), limit, kill: signs.oom_seconds };
}

/**
 * The plots besides that of memory. One in which nothing happened is undefined.
 * @param {Recording} recording
 */
function otherPlots({ samples, limits }) {
  /**
   * @param {string} name
   * @param {string} tone
   * @param {Exclude<keyof Sample, "largest">} total
   * @param {boolean} [line]
   */
  const rate = (name, tone, total, line) => ({ name, tone, line, values: rates(samples, (sample) => sample[total]) });
  /** @param {number | undefined} value */
  const limit = (value) => (value === undefined ? undefined : { name: "limit", value });
  const cpu = [rate("used", "blue", "cpu_seconds"), rate("throttled", "orange", "throttled_seconds")];
  const tasks = [{ name: "processes and threads", tone: "violet", values: samples.map((it) => it.tasks) }];
  const disk = [rate("read", "teal", "read_bytes"), rate("written", "orange", "written_bytes")];
  const pressure = [
    rate("CPU", "blue", "cpu_pressure_seconds", true),
    rate("memory", "orange", "memory_pressure_seconds", true),
    rate("disk", "teal", "io_pressure_seconds", true),
  ];
  /** @type {Omit<Plot, "times">[]} */
  const plots = [
    { title: "CPUs", unit: "cpus", series: cpu, steps: true, limit: limit(limits.cpus) },
    { title: "Processes", unit: "count", series: tasks, limit: limit(limits.pids) },
    { title: "Disk", unit: "rate", series: disk, steps: true },
    { title: "Time spent waiting", unit: "share", series: pressure, steps: true },
  ];
  const times = samples.map((it) => it.seconds);
  return plots.map((plot) =>
    plot.series.some(isUsed) ? { ...plot, times, series: plot.series.filter(isUsed) } : undefined,
  );
}

/**
 * What holds the memory: the largest processes, the others together, and shared memory.
 * @param {Explanation} explanation
 */
function holders({ processes, recording }) {
  const { census, samples = [], limits, signs } = recording ?? {};
  const named = processes.filter((process, at) => at < LARGEST || process.victim);
  const rows = named.map(({ name, memory_bytes, victim }) => ({ name, size: memory_bytes, victim, tone: "blue" }));
  if (census && census.count > named.length) {
    const size = named.reduce((rest, process) => rest - (process.memory_bytes ?? 0), census.memory_bytes);
    rows.push({
      name: `${count(census.count - named.length)} more`,
      size: Math.max(size, 0),
      victim: false,
      tone: "reserved",
    });
  }
  const then = samples.findLast((sample) => sample.seconds <= (census?.seconds ?? Infinity)) ?? samples.at(-1);
  if (then && then.shared_bytes > (rows[0]?.size ?? 0) / 10) {
    const row = { name: signs?.dev_shm?.used_bytes ? "/dev/shm and shared" : "shared", size: then.shared_bytes };
    const place = rows.findIndex(({ size = 0 }) => size < row.size);
    rows.splice(place < 0 ? rows.length : place, 0, { ...row, victim: false, tone: "orange" });
  }
  if (!rows.length) return undefined;
  const whole = Math.max(...rows.map(({ size = 0 }) => size), signs?.oom_seconds ? (limits?.memory_bytes ?? 0) : 0);
  const items = rows.map(({ name, size, victim, tone }) => {
    const label = [h("code", {}, visible(name)), victim && h("span", { class: "badge failed" }, "killed")];
    return h("li", {}, label, h("b", {}, size === undefined ? "–" : bytes(size)), meter(whole, [tone, size ?? 0]));
  });
  const moment = census && h("small", {}, `at ${duration(census.seconds)}`);
  const kin = census && census.namesakes.count > 1 ? census.namesakes : undefined;
  const crowd = kin &&
    kin.memory_bytes > whole / 2 && [
      h(
        "p",
        { class: "figure" },
        `${count(kin.count)} × ${visible(kin.name)}`,
        h("small", {}, ` with ${bytes(kin.memory_bytes)}`),
      ),
    ];
  return [h("header", {}, h("h2", {}, "What holds the memory"), moment), crowd, h("ol", {}, items)];
}

/**
 * @param {Job} job
 * @param {Explanation} explanation
 */
function verdict(job, { titles, summary, sentences, option }) {
  if (job.waiting) {
    const why = h("p", {}, prose(`${capital(job.waiting)}.`));
    return h("section", { class: `card verdict ${job.state}` }, h("h2", {}, capital(job.state)), why);
  }
  const tone = hasFailed(job) ? "failed" : titles.length ? "held" : job.report ? "succeeded" : "running";
  const title = titles.length ? titles.join(", and ") : summary;
  return h(
    "section",
    { class: `card verdict ${tone}` },
    h("h2", {}, capital(visible(title))),
    titles.length > 0 && h("p", { class: "muted" }, capital(visible(summary))),
    sentences.length > 0 && h("p", {}, visible(sentences.join(" "))),
    option && advice("Next time", option),
  );
}

export class Diagnosis {
  /** What is advised for the next time. */
  options = "";
  /** The end that has been explained, after which nothing changes. */
  #explained = "";
  #memory = new Chart(270);
  #others = Array.from({ length: 4 }, () => new Chart(130));
  #row = h("div", { class: "charts", hidden: true }, ...this.#others.map((chart) => chart.element));
  verdict = h("div");
  charts = [this.#memory.element, this.#row];
  holders = h("section", { class: "card holders" });

  /**
   * @param {Job} job
   * @param {number | undefined} attempt An earlier one.
   * @param {AbortSignal} signal
   */
  async refresh(job, attempt, signal) {
    const earlier = job.earlier?.find((it) => it.attempt === attempt);
    const end = earlier ? String(attempt) : job.ended_at;
    if (end === this.#explained) return;
    /** @type {Explanation} */
    const explanation = await get(`${jobPath(job.id)}/explanation${query({ attempt })}`, signal);
    [this.#explained, this.options] = [end ?? "", explanation.option ?? ""];
    const recording = (explanation.recording?.samples.length ?? 0) > 1 ? explanation.recording : undefined;
    const plots = recording ? otherPlots(recording) : [];
    this.#row.hidden = !plots.some(Boolean);
    const then = earlier && { ...job, ...earlier, state: /** @type {const} */ ("ended"), waiting: undefined };
    const which = earlier && h("p", { class: "muted" }, `Attempt ${attempt} of ${job.attempt}`);
    patch(this.verdict, which, verdict(then ?? job, explanation));
    patch(this.holders, holders(explanation));
    this.#memory.show(recording && memoryPlot(recording));
    for (const [at, chart] of this.#others.entries()) chart.show(plots[at]);
  }
}
