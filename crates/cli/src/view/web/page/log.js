// The end of a job's output, as it grows.

import { jobPath, query, send } from "./api.js";
import { button, h, onAction, patch } from "./dom.js";
import { visible } from "./format.js";

/** The most bytes that are asked for at once, and about the most characters that are kept. */
const TAIL = 256 * 1024;
/** More new lines than this would take a browser too long to lay out. */
const MOST_LINES = 5000;

/**
 * A line without its colours. Of one that was written over after a carriage return, the last text stays.
 * @param {string} line
 */
const tidy = (line) => visible(line.split("\r").findLast(Boolean) ?? "").replace(/\\u\{1b\}\[[\d;]*[mK]/g, "");

/** One stream of one attempt, and how far it has been read. */
class Reading {
  decoder = new TextDecoder();
  /** @type {string | undefined} */
  from;
  ended = false;
  cut = false;
  /** The line that has no end yet, and its node. */
  rest = "";
  last = new Text();

  /**
   * @param {number} attempt
   * @param {boolean} stderr
   */
  constructor(attempt, stderr) {
    this.attempt = attempt;
    this.stderr = stderr;
  }
}

export class Log {
  /**
   * What the user has picked.
   * @type {{ stderr?: boolean, attempt?: number }}
   */
  #picked = {};
  #reading = new Reading(0, false);
  #tabs = h("div", { class: "tabs" });
  #note = h("p", { class: "muted" });
  #attempts = h("select", { "aria-label": "Attempt", hidden: true });
  #text = h("pre", { tabindex: 0, role: "region", "aria-label": "Output" });
  element = h("section", { class: "card log" }, h("header", {}, this.#tabs, this.#note, this.#attempts), this.#text);

  constructor() {
    onAction(this.#tabs, (stream) => {
      this.#picked.stderr = stream === "stderr";
      dispatchEvent(new Event("changed"));
    });
    this.#attempts.addEventListener("change", () => {
      this.#picked.attempt = Number(this.#attempts.value) || undefined;
      dispatchEvent(new Event("changed"));
    });
  }

  /** The earlier attempt that the user has picked. */
  get attempt() {
    return this.#picked.attempt;
  }

  /**
   * @param {Job} job
   * @param {AbortSignal} signal
   */
  async #read(job, signal) {
    const [reading, text] = [this.#reading, this.#text];
    const { stderr, attempt, from } = reading;
    const response = await send(`${jobPath(job.id)}/logs${query({ stderr, attempt, from, last: TAIL })}`, { signal });
    const bytes = await response.arrayBuffer();
    signal.throwIfAborted();
    reading.from = response.headers.get("Jobcell-Next") ?? undefined;
    reading.ended = !reading.from;
    const follows = text.scrollHeight - text.scrollTop - text.clientHeight < 30;
    if (response.headers.has("Jobcell-Gap")) {
      [reading.cut, reading.rest] = [true, ""];
      text.replaceChildren();
    }
    const news = reading.decoder.decode(bytes, { stream: !reading.ended });
    if (!news) return;
    const lines = (reading.rest + news).split("\n");
    reading.rest = (lines.pop() ?? "").slice(-TAIL);
    if (lines.splice(0, lines.length - MOST_LINES).length) {
      reading.cut = true;
      text.replaceChildren();
    }
    reading.last.data = tidy(reading.rest);
    text.append(lines.map((line) => `${tidy(line)}\n`).join(""), reading.last);
    while (text.childNodes.length > 2 && text.textContent.length > 2 * TAIL) {
      reading.cut = true;
      text.firstChild?.remove();
    }
    if (follows) text.scrollTop = text.scrollHeight;
  }

  /**
   * @param {Job} job
   * @param {AbortSignal} signal
   * @returns {Promise<void>}
   */
  async refresh(job, signal) {
    const { attempt = job.attempt, stderr = false } = this.#picked;
    if (this.#reading.attempt !== attempt || this.#reading.stderr !== stderr) {
      this.#reading = new Reading(attempt, stderr);
      this.#text.replaceChildren();
    }
    if (!this.#reading.ended) await this.#read(job, signal);
    const { cut, ended } = this.#reading;
    if (ended && !this.#text.hasChildNodes() && this.#picked.stderr === undefined) {
      // All that the job had to say may be on the other stream.
      this.#picked.stderr = true;
      return this.refresh(job, signal);
    }
    patch(
      this.#tabs,
      button("stdout", "Standard output", { "aria-pressed": String(!stderr), "aria-keyshortcuts": "o" }),
      button("stderr", "Standard error", { "aria-pressed": String(stderr), "aria-keyshortcuts": "e" }),
    );
    const whole = `jobcell logs ${stderr ? "--stderr " : ""}${attempt === job.attempt ? "" : `--attempt ${attempt} `}`;
    patch(this.#note, cut && ["The end only; see ", h("code", {}, whole + job.id)]);
    const earlier = (job.earlier ?? []).map(({ attempt }) => h("option", { value: attempt }, `attempt ${attempt}`));
    patch(this.#attempts, h("option", { value: "" }, "last attempt"), earlier);
    this.#attempts.hidden = job.attempt === 1;
  }
}
