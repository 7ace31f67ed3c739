// A table of jobs with its filters, a page at a time. The filters and the page are kept in the address.

import { get, jobPath, query, send } from "./api.js";
import { h, patch, prose } from "./dom.js";
import { ago, bytes, capital, clock, count, duration, jobs, work } from "./format.js";
import { badge, jobLink, meter, outcomeName, runTime, total } from "./parts.js";

const PAGE = 50;
/** The milliseconds between two looks at the running jobs, for each of them. */
const REST_FOR_EACH = 4;
const FAILURES = [
  "exited",
  "signaled",
  "out_of_memory",
  "timed_out",
  "cpu_time_exceeded",
  "disk_exceeded",
  "unhealthy",
  "canceled",
  "failed_to_start",
  "lost",
];

/** The filters, and in `pages` the beginning of each page up to the one that is shown. */
function chosen() {
  const fields = new URLSearchParams(location.hash.split("?")[1]);
  const [stage = "", outcome = "", text = "", pages = ""] = ["stage", "outcome", "text", "pages"].map(
    (name) => fields.get(name) ?? "",
  );
  return { stage, outcome, text, pages };
}

/** @param {Partial<ReturnType<typeof chosen>>} changes */
const address = (changes) => `${location.hash.split("?")[0] || "#/"}${query({ ...chosen(), pages: "", ...changes })}`;

/** @param {Job} job */
function memoryCell(job) {
  const [used, asked] = [job.stats?.memory_bytes ?? job.report?.usage.memory_peak_bytes, job.request.memory_bytes];
  const of = asked > 0 && h("small", {}, `${used === undefined ? "" : " / "}${bytes(asked)}`);
  const tone = (used ?? 0) >= asked * 0.9 ? "failed" : job.report ? "queued" : "running";
  return [used !== undefined && bytes(used), of, used !== undefined && asked > 0 && meter(asked, [tone, used])];
}

export class JobList {
  /** @type {Map<string, { job: Job, load: number | undefined }>} */
  #running = new Map();
  #lookedAt = -Infinity;
  #id;
  /** The address that the rows belong to. */
  #listed = "";
  #tabs = h("nav", { class: "tabs", "aria-label": "Stage" });
  #rows = h("tbody");
  #foot = h("footer");
  #text = h("input", {
    type: "search",
    maxlength: 200,
    placeholder: "Search names and commands, or enter an id",
    "aria-label": "Search",
    "aria-keyshortcuts": "/",
  });
  #outcome = h(
    "select",
    { "aria-label": "Outcome", hidden: true },
    h("option", { value: "" }, "any outcome"),
    FAILURES.map((value) => h("option", { value }, outcomeName(value))),
  );

  /** @param {string} id An array, or nothing for all jobs. */
  constructor(id) {
    this.#id = id;
    const titles = ["Job", "State", "Command", "Memory", "CPUs", "Time", "When"].map((title) => h("th", {}, title));
    const table = h("table", { class: "jobs" }, h("thead", {}, h("tr", {}, titles)), this.#rows);
    const form = h("form", { role: "search" }, this.#outcome, this.#text);
    this.element = h("section", { class: "card list" }, h("header", {}, this.#tabs, form), table, this.#foot);
    this.#text.addEventListener("input", () => location.replace(address({ text: this.#text.value })));
    this.#outcome.addEventListener("change", () => location.assign(address({ outcome: this.#outcome.value })));
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      const id = this.#text.value.trim();
      const toRows = () => this.#rows.querySelector("a")?.focus();
      send(jobPath(id)).then(() => location.assign(jobLink(id)), toRows);
    });
    this.#rows.addEventListener("click", ({ target }) => {
      if (target instanceof Element && !target.closest("a") && getSelection()?.isCollapsed) {
        target.closest("tr")?.querySelector("a")?.click();
      }
    });
  }

  /**
   * Learns what the running jobs use. A job's load is that since the last look.
   * @param {Tally} tally
   * @param {AbortSignal} signal
   */
  async look(tally, signal) {
    if (performance.now() - this.#lookedAt < tally.running * REST_FOR_EACH) return;
    /** @type {Live[]} */
    const running = tally.running ? await get("running", signal) : [];
    const entries = running.map(({ job }) => {
      const [now, before] = [job.stats?.usage, this.#running.get(job.id)];
      const then = before?.job.attempt === job.attempt ? before.job.stats?.usage : undefined;
      const wall = (now?.wall_seconds ?? 0) - (then?.wall_seconds ?? 0);
      const spent = Math.max((now?.cpu_seconds ?? 0) - (then?.cpu_seconds ?? 0), 0);
      const entry = then && before && wall < 0.5 ? before : { job, load: wall > 0 ? spent / wall : undefined };
      return /** @type {const} */ ([job.id, entry]);
    });
    [this.#running, this.#lookedAt] = [new Map(entries), performance.now()];
  }

  /** What the running jobs use together. */
  inUse() {
    const sum = { load: 0, memory: 0 };
    for (const { job, load } of this.#running.values()) {
      sum.load += load ?? 0;
      sum.memory += job.stats?.memory_bytes ?? 0;
    }
    return sum;
  }

  /** @param {Job} listed */
  #row(listed) {
    const live = listed.state === "running" ? this.#running.get(listed.id) : undefined;
    const job = live?.job ?? listed;
    const [time, cpu] = [runTime(job), job.report?.usage.cpu_seconds];
    const load = time && cpu !== undefined ? cpu / time : live?.load;
    const when = job.ended_at ?? job.started_at ?? job.submitted_at;
    const remark = [job.count > 1 && jobs(job.count), job.waiting].filter(Boolean).join(" · ");
    return h(
      "tr",
      { "data-key": job.id },
      h("td", { title: job.id }, h("a", { href: jobLink(job.id) }, job.id)),
      h("td", { title: job.report?.message }, badge(job)),
      h("td", { title: work(job) }, h("code", {}, work(job)), remark && h("small", {}, prose(remark))),
      h("td", {}, memoryCell(job)),
      h("td", {}, load?.toFixed(2), h("small", {}, `${load === undefined ? "" : " / "}${count(job.request.cpus)}`)),
      h("td", {}, time !== undefined && duration(job.report ? time : Math.floor(time))),
      h("td", { title: clock(when) }, ago(when)),
    );
  }

  /** @param {Tally} tally */
  #showFilters(tally) {
    const { stage, outcome, text } = chosen();
    const { running, failed, succeeded } = tally;
    const sizes = { "": total(tally), running, waiting: tally.queued + tally.held, failed, succeeded };
    const tabs = Object.entries(sizes).map(([name, size], at) => {
      const state = { "aria-current": name === stage && "true", "aria-keyshortcuts": at + 1 };
      const href = address({ stage: name, outcome: "" });
      return h("a", { href, ...state }, capital(name || "all"), h("small", {}, count(size)));
    });
    patch(this.#tabs, tabs);
    this.#outcome.hidden = stage !== "failed";
    if (this.#listed !== location.hash) this.#outcome.value = outcome;
    if (document.activeElement !== this.#text) this.#text.value = text;
    return new Map(Object.entries(sizes)).get(stage);
  }

  /**
   * @param {Job[]} found
   * @param {string} status
   * @param {string} [next]
   */
  #show(found, status, next) {
    const trail = chosen().pages.split(",").filter(Boolean);
    /**
     * @param {string} label
     * @param {string} key
     * @param {string[] | undefined} pages
     */
    const turn = (label, key, pages) => {
      const href = pages && address({ pages: pages.join(",") });
      return h("a", { class: "button", href, "aria-keyshortcuts": key }, label);
    };
    const rows = found.map((job) => this.#row(job));
    patch(this.#rows, rows);
    patch(
      this.#foot,
      h("p", {}, prose(status || `Page ${trail.length + 1}`)),
      turn("Newer", "p", trail.length ? trail.slice(0, -1) : undefined),
      turn("Older", "n", next ? [...trail, next] : undefined),
    );
  }

  /**
   * @param {Tally} tally
   * @param {AbortSignal} signal
   */
  async refresh(tally, signal) {
    const exist = this.#showFilters(tally) !== 0;
    const { pages, ...filters } = chosen();
    /** @type {Job[]} */
    const found = [];
    let page = pages.split(",").at(-1);
    while (exist) {
      /** @type {JobPage} */
      const part = await get(`search${query({ id: this.#id, ...filters, page, limit: PAGE - found.length })}`, signal);
      found.push(...part.jobs);
      page = part.next;
      if (!page || found.length >= PAGE) break;
      if (this.#listed !== location.hash) this.#show(found, "Searching…");
    }
    const none = total(tally) ? "No job matches." : "There are no jobs yet. `jobcell submit COMMAND` queues one.";
    this.#show(found, found.length ? "" : none, exist ? page : undefined);
    this.#listed = location.hash;
  }
}
