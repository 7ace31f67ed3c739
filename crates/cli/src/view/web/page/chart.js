// A chart over a job's time: stacked areas and lines, against a limit. The pointer or the arrow keys read its values.

import { h, patch, svg } from "./dom.js";
import { bytes, count, duration } from "./format.js";
import { swatch } from "./parts.js";

const MARGIN = { left: 64, right: 14, top: 22, bottom: 24 };
/** A limit that is more than this many times the peak is named, but would flatten the chart if it were drawn. */
const FARTHEST_LIMIT = 12;
const TIME_STEPS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200];

/** @type {Record<Plot["unit"], { show: (value: number) => string, least: number, binary?: boolean }>} */
const UNITS = {
  bytes: { show: bytes, least: 2 ** 20, binary: true },
  rate: { show: (value) => `${bytes(value)}/s`, least: 2 ** 12, binary: true },
  count: { show: count, least: 4 },
  cpus: { show: count, least: 0.2 },
  share: { show: (value) => `${Math.round(value * 100)}%`, least: 0.1 },
};

/**
 * A round step that is not less than `rough`.
 * @param {number} rough
 * @param {boolean} [binary]
 */
function roundStep(rough, binary) {
  if (binary) return 2 ** Math.ceil(Math.log2(rough));
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
}

/**
 * @param {number} end
 * @param {number} step
 */
const ticks = (end, step) => Array.from({ length: Math.floor(end / step + 1e-9) + 1 }, (_, at) => at * step);

/**
 * Each series with the edges of its band.
 * @param {Plot} plot
 */
function stack({ times, series }) {
  let floor = times.map(() => 0);
  return series.map((one) => {
    if (one.line) return { ...one, high: one.values, low: undefined };
    const low = floor;
    floor = low.map((base, at) => base + (one.values[at] ?? 0));
    return { ...one, high: floor, low };
  });
}

export class Chart {
  /** @type {Plot | undefined} */
  #plot;
  /**
   * The index of the time whose values are shown.
   * @type {number | undefined}
   */
  #cursor;
  #height;
  #header = h("header");
  #canvas = h("div", { class: "canvas", tabindex: 0, role: "img" });
  #legend = h("ul", { class: "legend" });
  element = h("section", { class: "card chart", hidden: true }, this.#header, this.#canvas, this.#legend);

  /** @param {number} height */
  constructor(height) {
    this.#height = height;
    const canvas = this.#canvas;
    new ResizeObserver(() => this.#draw()).observe(this.#header);
    canvas.addEventListener("pointermove", ({ clientX }) => {
      const x = clientX - canvas.getBoundingClientRect().left;
      const distances = this.#plot?.times.map((time) => Math.abs(this.#x(time) - x)) ?? [];
      this.#point(distances.indexOf(Math.min(...distances)));
    });
    canvas.addEventListener("keydown", ({ key }) => {
      const [step, size] = [{ ArrowLeft: -1, ArrowRight: 1 }[key], this.#plot?.times.length ?? 0];
      if (step) this.#point(Math.min(Math.max((this.#cursor ?? size) + step, 0), size - 1));
    });
    for (const event of ["pointerleave", "blur"]) canvas.addEventListener(event, () => this.#point(undefined));
  }

  /** @param {Plot | undefined} plot */
  show(plot) {
    this.#plot = plot;
    this.element.hidden = !plot;
    this.#draw();
  }

  /** @param {number | undefined} cursor */
  #point(cursor) {
    this.#cursor = cursor;
    this.#draw();
  }

  get #end() {
    return Math.max(this.#plot?.times.at(-1) ?? 0, this.#plot?.kill ?? 0, 0.001);
  }

  /** @param {number} time */
  #x(time) {
    return MARGIN.left + (time / this.#end) * (this.#canvas.clientWidth - MARGIN.left - MARGIN.right);
  }

  #draw() {
    const [plot, cursor, width, height] = [this.#plot, this.#cursor, this.#canvas.clientWidth, this.#height];
    if (!plot || !width) return;
    const { times, limit, kill } = plot;
    const [{ show, least, binary }, bands] = [UNITS[plot.unit], stack(plot)];
    const peak = Math.max(least, ...bands.flatMap(({ high }) => high.map((value) => value ?? 0)));
    const near = limit && limit.value <= peak * FARTHEST_LIMIT ? limit : undefined;
    const top = Math.max(peak, near?.value ?? 0);
    const [left, right, bottom] = [MARGIN.left, width - MARGIN.right, height - MARGIN.bottom];
    /** @param {number} value */
    const y = (value) => bottom - (value / top) * (bottom - MARGIN.top);
    /** @param {(number | undefined)[]} values */
    const points = (values) =>
      values.flatMap((value, at) => {
        const span = plot.steps ? [times[at - 1] ?? 0, times[at] ?? 0] : [times[at] ?? 0];
        return value === undefined ? [] : span.map((time) => `${this.#x(time)},${y(value)}`);
      });
    /**
     * @param {string} tone
     * @param {number} time
     */
    const upright = (tone, time) => svg("path", { class: tone, d: `M${this.#x(time)},${MARGIN.top}V${bottom}` });

    const rough = this.#end / Math.max((right - left) / 80, 2);
    const timeStep = TIME_STEPS.find((step) => step >= rough) ?? 86400 * roundStep(rough / 86400);
    const grid = ticks(top, roundStep(top / (height > 200 ? 5 : 4), binary)).map((value) => [
      svg("path", { class: "grid", d: `M${left},${y(value)}H${right}` }),
      svg("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, value ? show(value) : "0"),
    ]);
    const axis = ticks(this.#end, timeStep).map((time) =>
      svg("text", { x: this.#x(time), y: height - 6, "text-anchor": "middle" }, duration(Number(time.toFixed(1)))),
    );
    const shapes = bands.map(({ tone, high, low }) =>
      low
        ? svg("polygon", { class: tone, points: [...points(high), ...points(low).reverse()].join(" ") })
        : svg("polyline", { class: tone, points: points(high).join(" ") }),
    );
    const labels = bands.map(({ label, high, low }) => {
      const [upper, lower] = [y(high.findLast((value) => value !== undefined) ?? 0), y(low?.at(-1) ?? 0)];
      const place = { x: right - 10, y: low ? lower - 10 : upper - 8, "text-anchor": "end" };
      return (!low || lower - upper > 30) && label && svg("text", { class: "label", ...place }, label);
    });
    const ceiling = near && [
      svg("path", { class: "limit", d: `M${left},${y(near.value)}H${right}` }),
      svg("text", { class: "alarm", x: left, y: y(near.value) - 7 }, `${near.name} ${show(near.value)}`),
    ];
    const struck = kill !== undefined && [
      upright("kill", kill),
      svg("circle", { class: "failed", cx: this.#x(kill), cy: MARGIN.top, r: 4.5 }),
      svg("text", { class: "alarm", x: Math.max(this.#x(kill), left + 220), y: 12, "text-anchor": "end" }, "OOM kill"),
    ];
    const time = cursor === undefined ? undefined : times[cursor];
    const pointer = time !== undefined && upright("cursor", time);
    patch(this.#canvas, svg("svg", { width, height }, grid, axis, shapes, labels, ceiling, struck, pointer));

    const entries = plot.series.map(({ name, tone, values, line }) => {
      const value = cursor === undefined ? Math.max(...values.map((it) => it ?? 0)) : values[cursor];
      return swatch(line ? `${tone} line` : tone, name, h("b", {}, value === undefined ? "–" : show(value)));
    });
    patch(this.#legend, entries);
    const far = limit && !near ? `${limit.name} ${show(limit.value)} · ` : "";
    const moment = time === undefined ? "peak values" : `at ${duration(time)}`;
    patch(this.#header, h("h2", {}, plot.title), h("small", {}, far + moment));
    this.#canvas.ariaLabel = `${plot.title} over ${duration(this.#end)}`;
  }
}
