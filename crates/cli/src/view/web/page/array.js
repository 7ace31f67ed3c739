// An array: how far it is, what would have fitted, its export and its jobs.

import { describe, get, jobPath, Refusal, send } from "./api.js";
import { button, h, onAction, patch, toast } from "./dom.js";
import { bytes, count, duration, jobs } from "./format.js";
import { JobList } from "./list.js";
import { advice, jobLink, meter, tallyBar } from "./parts.js";

/**
 * @param {string} name
 * @param {Spread | null} spread
 * @param {(value: number) => string} show
 */
function spreadRow(name, spread, show) {
  if (!spread) return undefined;
  const { asked, median, p95, most, most_by } = spread;
  const bar = meter(Math.max(asked ?? 0, most), ["reserved", most], ["running", median]);
  const link = h("a", { href: jobLink(most_by), title: most_by }, show(most));
  const cells = [bar, show(median), show(p95), link, asked ? show(asked) : "–"].map((cell) => h("td", {}, cell));
  return h("tr", {}, h("th", {}, name), cells);
}

/** @param {Sizing} sizing */
function sizingCard(sizing) {
  const { at_once, fit } = sizing;
  const titles = ["", "", "Median", "95%", "Most", "Asked"].map((title) => h(title ? "th" : "td", {}, title));
  const rows = [
    spreadRow("Memory", sizing.memory_bytes, bytes),
    spreadRow("CPUs", sizing.cpus, (cpus) => cpus.toFixed(2)),
    spreadRow("Time", sizing.wall_seconds, duration),
  ];
  const room = `This agent then has room for ${count(at_once.fit)} at once, in place of ${count(at_once.asked)}.`;
  return [
    h("table", { class: "sizing" }, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, rows)),
    sizing.notes.map((note) => h("p", { class: "notice" }, note)),
    fit.options && advice(sizing.certain ? "This would have fitted" : "Try", fit.options),
    at_once.fit !== at_once.asked && h("p", { class: "muted" }, room),
  ];
}

/**
 * @param {string} id
 * @param {string} format
 */
async function download(id, format) {
  const href = URL.createObjectURL(await (await send(`${jobPath(id)}/export.${format}`)).blob());
  h("a", { href, download: `jobcell-${id.replace(":", "_")}.${format}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export class ArrayView {
  /** What is advised for the next time. */
  options = "";
  #progress = h("section", { class: "card progress" });
  #sizing = h("div", { class: "stack tight" });
  /** The state of the array when it was last sized, which takes a look at every job. */
  #sized = "";
  #list;

  /** @param {string} id */
  constructor(id) {
    this.#list = new JobList(id);
    const fitting = h("section", { class: "card" }, h("h2", {}, "Asked for and used"), this.#sizing);
    const cards = h("div", { class: "split" }, fitting, this.#progress);
    this.element = h("div", { class: "stack" }, cards, this.#list.element);
    onAction(this.#progress, (format) => download(id, format).catch((error) => toast(describe(error))));
  }

  /**
   * @param {Job} job
   * @param {AbortSignal} signal
   */
  async refresh({ id, tally, count: size, state }, signal) {
    if (!tally) return;
    patch(
      this.#progress,
      h("h2", {}, "Progress"),
      h("p", { class: "figure" }, count(tally.succeeded + tally.failed), h("small", {}, ` of ${jobs(size)} ended`)),
      tallyBar(tally),
      h("div", { class: "actions" }, button("csv", "Export CSV"), button("jsonl", "Export JSON Lines")),
    );
    /** @param {string} text */
    const say = (text) => patch(this.#sizing, h("p", { class: "muted" }, text));
    const now = state === "ended" ? JSON.stringify(tally) : "unfinished";
    if (now !== this.#sized) say(state === "ended" ? "Measuring…" : "This is measured once all jobs have ended.");
    await this.#list.look(tally, signal);
    await this.#list.refresh(tally, signal);
    if (now !== this.#sized && state === "ended") {
      try {
        /** @type {Sizing} */
        const sizing = await get(`${jobPath(id)}/rightsize`, signal);
        this.options = sizing.fit.options;
        patch(this.#sizing, sizingCard(sizing));
      } catch (error) {
        if (!(error instanceof Refusal && error.status === 409)) throw error;
        say("None of the jobs has run.");
      }
    }
    this.#sized = now;
  }
}
