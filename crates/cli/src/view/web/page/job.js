// The page of a job or of an array.

import { act, actionButtons } from "./actions.js";
import { get, jobPath } from "./api.js";
import { ArrayView } from "./array.js";
import { Diagnosis } from "./diagnosis.js";
import { h, onAction, patch } from "./dom.js";
import { argument, bytes, clock, count, duration, visible, work } from "./format.js";
import { Log } from "./log.js";
import { badge, jobLink, runTime } from "./parts.js";

/** @param {Job} job */
function heading(job) {
  const [array = "", index] = job.id.split(":");
  const trail = [
    h("a", { href: sessionStorage.getItem("list") ?? "#/", "aria-keyshortcuts": !index && "u" }, "Jobs"),
    index && h("a", { href: jobLink(array), "aria-keyshortcuts": "u" }, array),
  ];
  const title = [h("nav", { "aria-label": "Path" }, trail), h("h1", {}, job.id), badge(job)];
  return [
    h("div", { class: "title" }, title, h("div", { class: "actions" }, actionButtons(job))),
    h("pre", { class: "command", tabindex: 0 }, work(job)),
  ];
}

/** @param {Job} job */
function details(job) {
  const usage = job.report?.usage ?? job.stats?.usage ?? {};
  const { cpus, memory_bytes, gpus } = job.request;
  const request = [
    `${count(cpus)} CPU${cpus === 1 ? "" : "s"}`,
    memory_bytes && bytes(memory_bytes),
    gpus && `${gpus} GPU`,
  ];
  /**
   * @template T
   * @param {string} name
   * @param {T | undefined} value
   * @param {(value: T) => string} show
   */
  const row = (name, value, show) => value !== undefined && [h("dt", {}, name), h("dd", {}, show(value))];
  const rows = [
    row("Wall time", runTime(job), duration),
    row("Timeout", job.spec?.timeout, String),
    row("CPU time", usage.cpu_seconds, duration),
    row("Throttled", usage.cpu_throttled_seconds || undefined, duration),
    row("Memory now", job.stats?.memory_bytes, bytes),
    row("Memory peak", usage.memory_peak_bytes, bytes),
    row("Read", usage.io_read_bytes || undefined, bytes),
    row("Written", usage.io_write_bytes || undefined, bytes),
    row("Output lost", usage.output_lost_bytes || undefined, bytes),
    row("Request", request.filter(Boolean).join(", "), String),
    row("Priority", job.priority || undefined, String),
    row("User", job.uid, String),
    row("Directory", job.spec?.workdir, argument),
    row("Submitted", job.submitted_at, clock),
    row("Started", job.started_at, clock),
    row("Ended", job.ended_at, clock),
    job.earlier?.map(({ attempt, report }) => row(`Attempt ${attempt}`, report.message, visible)),
  ];
  return [h("h2", {}, "Details"), h("dl", {}, rows)];
}

class SingleView {
  #diagnosis = new Diagnosis();
  #log = new Log();
  #details = h("section", { class: "card details" });
  #left = h("div", { class: "stack" }, this.#diagnosis.charts, this.#log.element);
  #right = h("div", { class: "stack" }, this.#diagnosis.holders, this.#details);
  element = h(
    "div",
    { class: "stack" },
    this.#diagnosis.verdict,
    h("div", { class: "split" }, this.#left, this.#right),
  );

  /** What is advised for the next time. */
  get options() {
    return this.#diagnosis.options;
  }

  /**
   * @param {Job} job
   * @param {AbortSignal} signal
   */
  async refresh(job, signal) {
    patch(this.#details, details(job));
    await Promise.all([this.#diagnosis.refresh(job, this.#log.attempt, signal), this.#log.refresh(job, signal)]);
  }
}

/**
 * @param {string} id
 * @returns {Page}
 */
export function jobPage(id) {
  const [head, body] = [h("div", { class: "head" }), h("div")];
  const element = h("div", { class: "stack" }, head, body);
  /** @type {{ job: Job, view: SingleView | ArrayView } | undefined} */
  let shown;
  onAction(element, (action) => shown && act(action, shown.job, shown.view.options));
  return {
    element,
    async refresh(signal) {
      /** @type {Job} */
      const job = await get(jobPath(id), signal);
      let view = shown?.view;
      if (!view || view instanceof ArrayView !== !!job.tally) {
        view = job.tally ? new ArrayView(id) : new SingleView();
        body.replaceChildren(view.element);
      }
      shown = { job, view };
      patch(head, heading(job));
      await view.refresh(job, signal);
    },
  };
}
