// Every trial of a run: the selection among them, and the knobs of those that have no recorded page.

const DIMMED = 0.12, MAX_LINES = 300, SELECTED_COLOUR = "#CC79A7";

class Trials {
  constructor({ knobs, outcomes, speeds }) {
    Object.assign(this, { knobs: new Map(knobs.map((knob) => [knob.name, knob])), outcomes, speeds });
    this.count = outcomes.length;
    this.revision = 0; // of the selection
    this.clear();
  }

  clear() {
    this.brushed = new Map(); // by knob, its first and last value's index
    this.pick([]);
  }

  pick(positions) {
    this.boxed = positions.length ? new Set(positions) : null;
    this.select();
  }

  brush(knob, first, last) {
    if (first <= last) this.brushed.set(knob, [first, last]);
    this.select();
  }

  /** Brush the values between two heights, from 0 to 1, of a knob's axis. */
  brushAxis(knob, [low, high]) {
    const steps = this.knobs.get(knob).values.length - 1;
    this.brush(knob, Math.max(Math.ceil(low * steps), 0), Math.min(Math.floor(high * steps), steps));
  }

  select() {
    const ranges = [...this.brushed].map(([name, ends]) => [this.knobs.get(name).indices, ...ends]);
    const isSelected = (_, i) =>
      (this.boxed?.has(i) ?? true) && ranges.every(([indices, first, last]) => first <= indices[i] && indices[i] <= last);
    this.mask = this.boxed || ranges.length ? this.outcomes.map(isSelected) : null;
    this.revision++;
  }

  /** Return the block that counts the selection and clears it, if there is one. */
  selectionBlocks() {
    if (!this.mask) return [];
    const note = `${counted(this.mask.filter(Boolean).length)} of ${counted(this.count)} trials are selected.`;
    const controls = [controlOf("selection", "button", "Clear selection", { disabled: false })];
    return [blockOf("selection", { top: true, controls, note })];
  }

  /** Return the menus that let a keyboard do what dragging along an axis does. */
  brushControls(block, names, entered) {
    const menu = (label, options, otherwise) => {
      const value = entered.get(`${block}/${label}`);
      return controlOf(block, "select", label, { options, value: options.includes(value) ? value : otherwise });
    };
    const knob = menu("Knob", names, names[0]), { values } = this.knobs.get(knob.value);
    const ends = [menu("From", values, values[0]), menu("To", values, values.at(-1))];
    const indices = ends.map(({ value }) => values.indexOf(value));
    const action = () => this.brush(knob.value, Math.min(...indices), Math.max(...indices));
    return [knob, ...ends, controlOf(block, "button", "Brush", { disabled: false, action })];
  }

  /** Dim the trials of a block's figure that are not selected. */
  highlight(block) {
    const figure = block.body?.figure;
    if (!figure || !this.mask) return;
    block.version += `/${this.revision}`;
    for (const trace of figure.data) {
      if (!Number.isInteger(trace.customdata?.[0])) continue;
      trace.marker = { ...trace.marker, opacity: trace.customdata.map((i) => (this.mask[i] ? 1 : DIMMED)) };
    }
    if (figure.layout.meta?.brush) this.highlightLines(figure, figure.layout.meta.brush);
  }

  /** On the knobs' plot, draw the selected trials over the rest, and mark the brushed ranges. */
  highlightLines({ data, layout }, names) {
    for (const trace of data.filter(({ mode }) => mode === "lines")) {
      Object.assign(trace, { opacity: DIMMED, line: { color: "#8C8C8C", width: 1 }, showlegend: false });
    }
    const knobs = names.map((name) => this.knobs.get(name));
    const selected = [...this.mask.keys()].filter((i) => this.mask[i]).sort((a, b) => this.speeds[b] - this.speeds[a]);
    const drawn = selected.filter((_, rank) => rank % Math.ceil(selected.length / MAX_LINES) === 0);
    const heights = (i) => [...knobs.map(({ indices, values }) => indices[i] / (values.length - 1)), this.speeds[i], null];
    data.push({
      name: drawn.length < selected.length ? `Selected (${drawn.length} of ${counted(selected.length)} drawn)` : "Selected",
      mode: "lines",
      x: drawn.flatMap(() => [...knobs.keys(), knobs.length, null]),
      y: drawn.flatMap(heights),
      line: { color: SELECTED_COLOUR, width: 1.5 },
      opacity: 0.7,
      hoverinfo: "skip",
      showlegend: true,
    });
    layout.showlegend = true;
    const brushed = [...this.brushed].filter(([name]) => names.includes(name));
    layout.shapes = [...(layout.shapes ?? []), ...brushed.map(([name, [first, last]]) => {
      const axis = names.indexOf(name), steps = knobs[axis].values.length - 1;
      const corners = { x0: axis - 0.09, x1: axis + 0.09, y0: first / steps - 0.025, y1: last / steps + 0.025 };
      return { type: "rect", fillcolor: SELECTED_COLOUR, opacity: 0.45, line: { width: 0 }, ...corners };
    })];
  }

  /** Return the blocks of a trial that has no recorded page. `recorded` are those that have one. */
  briefBlocks(position, best, recorded) {
    const rows = [...this.knobs.values()].map(({ name, hint, values, indices }) =>
      [{ text: name, hint }, values[indices[position]], best === null ? "-" : values[indices[best]]]);
    const table = { head: ["Knob", `Trial ${position + 1}`, "Best"], rows, marked: rows.map(([, a, b]) => a !== b) };
    const empty = `To stay small, the report has the pictures and the code of only the best ${counted(recorded)} `
      + `of this run's ${counted(this.count)} trials. A dashboard has them all.`;
    return [
      blockOf("trial", { title: "Knobs", note: this.outcomes[position], ...madePanel({ table }) }),
      blockOf("left out", madePanel({ empty })),
    ];
  }
}
