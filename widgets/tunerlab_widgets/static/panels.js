// A block: a title, a row of controls, and a figure, a table or code. All text is set as text.

const PLOT_CONFIG = {
  displaylogo: false,
  showTips: false,
  modeBarButtons: [["zoom2d", "select2d", "resetScale2d", "toImage"]],
  toImageButtonOptions: { format: "svg", filename: "tunerlab", width: null, height: null },
};

const SHORT_CELL = 10; // characters, such as a number and its unit, which stay on one line

function cellOf(cell, send) {
  if (typeof cell === "string") return cell;
  const node = cell.opens
    ? element("button", { type: "button", className: "tl-link", onclick: () => send(cell.opens) }, cell.text)
    : element("span", {}, cell.text);
  explain(node, cell.hint);
  return node;
}

function tableOf({ head, rows, marked }, send) {
  const rowOf = (tag, cells, className = "") =>
    element("tr", { className }, ...cells.map((cell) => {
      const isShort = (cell.text ?? cell).length <= SHORT_CELL;
      return element(tag, { className: isShort ? "tl-short" : "" }, cellOf(cell, send));
    }));
  const body = rows.map((cells, i) => rowOf("td", cells, marked?.[i] ? "tl-marked" : ""));
  return element("table", {}, rowOf("th", head), ...body);
}

/** Make the labels of a figure's axes explain themselves. Plotly makes them anew as it pleases. */
function explainTicks(graph) {
  for (const axis of ["x", "y"]) {
    const hints = graph.layout.meta?.hints?.[axis] ?? [];
    for (const tick of graph.querySelectorAll(`.${axis}tick text`)) explain(tick, hints[tick.__data__?.x]);
  }
}

function codeOf(text) {
  const isDiff = text.startsWith("--- ");
  const classes = { "+": "tl-added", "-": "tl-removed" };
  const lineOf = (line) => element("span", { className: classes[line[0]] ?? "" }, line + "\n");
  return element("pre", { tabIndex: 0 }, ...(isDiff ? text.split("\n").map(lineOf) : [text]));
}

class Block {
  constructor(id, send) {
    this.send = send;
    this.controls = new Map();
    this.title = element("h4");
    this.bar = element("div", { className: "tl-controls" });
    this.note = element("p", { className: "tl-note" });
    this.body = element("div", { className: "tl-body" });
    this.caption = element("p", { className: "tl-caption" });
    this.el = element("section", { className: "tl-block" }, this.title, this.bar, this.note, this.body, this.caption);
    this.el.dataset.block = id;
  }

  update(spec) {
    this.el.classList.toggle("tl-wide", spec.wide);
    this.el.classList.toggle("tl-stale", Boolean(spec.stale));
    setText(this.title, spec.title);
    setText(this.note, spec.note);
    arrange(this.bar, spec.controls.map((control) => {
      if (!this.controls.has(control.id)) this.controls.set(control.id, new Control(control, this.send));
      this.controls.get(control.id).update(control);
      return this.controls.get(control.id).el;
    }));
  }

  async draw({ body, version, title }) {
    if (!body || version === this.version) return;
    if (!body.figure) this.body.classList.remove("tl-scrolled");
    if (body.figure) {
      if (!shared.Plotly || this.isDragged) return;
      await this.plot(body.figure, version, title);
    } else if (body.table) {
      this.body.replaceChildren(tableOf(body.table, this.send));
    } else if (body.code !== undefined) {
      this.body.replaceChildren(codeOf(body.code));
    } else {
      const className = body.failed ? "tl-empty tl-error" : "tl-empty";
      this.body.replaceChildren(element("p", { className }, body.failed ?? body.empty));
    }
    setText(this.caption, body.caption ?? body.figure?.layout.meta?.caption);
    this.version = version;
  }

  async plot({ data, layout }, version, title) {
    const isNew = !this.graph;
    const graph = (this.graph ??= element("div", { role: "figure", ariaLabel: title || "Progress" }));
    arrange(this.body, [graph]);
    this.figure = { data, layout, version };
    await this.fit();
    if (!isNew) return;
    graph.on("plotly_afterplot", () => explainTicks(graph));
    graph.on("plotly_click", ({ points }) => {
      const trial = points.find((point) => point.customdata !== undefined)?.customdata;
      if (trial !== undefined) this.send({ ask: "trial", trial });
    });
    graph.on("plotly_selected", (event) => event?.range && this.select(event));
    // A redraw in the middle of a drag would end it.
    graph.addEventListener("pointerdown", () => {
      this.isDragged = true;
      for (const end of ["pointerup", "pointercancel"]) {
        addEventListener(end, () => (this.isDragged = false), { once: true, capture: true });
      }
    }, true);
    this.resizer = new ResizeObserver(([{ contentRect: { width } }]) => {
      if (width && graph.isConnected && Math.abs(width - this.width) > 2) requestAnimationFrame(() => this.fit());
    });
    this.resizer.observe(this.body);
  }

  /** Draw the figure for the width that it has now. A legend that wraps makes it taller. */
  async fit() {
    const { graph, figure: { data, layout, version } } = this;
    if (this.isClosed) return;
    this.width = this.body.clientWidth;
    const fitted = reflowed(themed(layout, version), this.width || undefined);
    const isScrolled = fitted.width > this.width;
    this.body.classList.toggle("tl-scrolled", isScrolled);
    // A finger that drags such a figure means to scroll it.
    if (isScrolled && matchMedia("(pointer: coarse)").matches) fitted.dragmode = false;
    const draw = () => {
      const height = fitted.height + (this.legendExcess ?? 0);
      Object.assign(graph.style, { height: `${height}px`, width: isScrolled ? `${fitted.width}px` : "" });
      return shared.Plotly.react(graph, data, { ...fitted, height }, PLOT_CONFIG);
    };
    await draw();
    const excess = legendExcess(graph);
    if (excess !== (this.legendExcess ?? 0)) {
      this.legendExcess = excess;
      await draw();
    }
    explainTicks(graph);
  }

  /** A box on the knobs' plot brushes a knob. On any other plot, it picks the trials in it. */
  select({ range, points }) {
    const knobs = this.graph.layout.meta?.brush;
    const knob = knobs?.[Math.round((range.x[0] + range.x[1]) / 2)];
    const trials = points.map((point) => point.customdata).filter(Number.isInteger);
    this.version = undefined; // drawn afresh, without Plotly's own outline
    this.send(knob ? { ask: "brush", knob, range: range.y } : { ask: "pick", trials });
  }

  close() {
    this.isClosed = true;
    this.resizer?.disconnect();
    if (this.graph) shared.Plotly.purge(this.graph);
  }
}
