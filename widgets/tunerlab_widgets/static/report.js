// A report, which answers a board's requests as a kernel would, from recorded pages.

class Report {
  constructor(contents) {
    this.contents = contents;
    this.entered = new Map(); // what the user has chosen, by control
  }

  async chooseRun(position) {
    if (position === this.position) return;
    this.run = await part(this.contents.runs[position]);
    this.trials = new Trials(await part(this.run.trials));
    Object.assign(this, { position, trial: this.run.best ?? 0 });
    if (!this.run.tabs.includes(this.tab)) [this.tab] = this.run.tabs;
    for (const [id, value] of this.entered) {
      // A slider's place means nothing in another run.
      if (typeof value === "number" && !/^(runs|pair)\//.test(id)) this.entered.delete(id);
    }
  }

  async handle(request) {
    const { ask, name, run, trial, trials, knob, range, control, value } = request;
    // A slider sends its last value twice, by when it may have been moved to a recorded one.
    if (ask === "set" && control === this.previous?.control && value === this.previous.value) return;
    this.previous = request;
    if (ask === "tab" && this.run.tabs.includes(name)) this.tab = name;
    if (ask === "run") await this.chooseRun(run);
    if (ask === "trial") await this.openTrial(trial);
    if (ask === "pick") this.trials.pick(trials);
    if (ask === "brush") this.trials.brushAxis(knob, range);
    if (ask === "set" && value !== null) await this.set(control, value);
    if (ask === "press" && control === "selection/Clear selection") this.trials.clear();
    else if (ask === "press") this.controls.find(({ id }) => id === control)?.action();
  }

  /** `trial` is a position in the chosen run, or a run's label and a position. */
  async openTrial(trial) {
    if (Array.isArray(trial)) await this.chooseRun(this.contents.labels.indexOf(trial[0]));
    Object.assign(this, { tab: "Trial", trial: Array.isArray(trial) ? trial[1] : trial });
  }

  async set(id, value) {
    if (id === "run/Run") await this.chooseRun(within(parseInt(value), this.contents.runs.length) - 1);
    else if (id === "trial/Trial") this.trial = within(value, this.trials.count) - 1;
    else if (!this.recorded?.set(id, value)) this.entered.set(id, value);
  }

  async page() {
    const { run, tab, trials } = this;
    const blocks = await this.blocks();
    for (const block of blocks) {
      const layout = block.body?.figure?.layout, knobs = layout?.meta?.brush;
      if (knobs) block.controls.push(...trials.brushControls(block.id, knobs, this.entered));
      // A finger that is drawn over a figure scrolls the page, until a tool is chosen.
      else if (layout && matchMedia("(pointer: coarse)").matches) layout.dragmode = false;
      trials.highlight(block);
    }
    blocks.unshift(...pickerBlocks(this.contents.labels, this.position), ...trials.selectionBlocks());
    this.controls = blocks.flatMap((block) => block.controls);
    return { head: run.heads[tab], tabs: run.tabs, tab, blocks, doing: "", error: "", script: "" };
  }

  async blocks() {
    const { contents, position, entered, run, tab } = this;
    if (tab === "Runs") {
      this.listing ??= await part(contents.listing);
      const listing = listingBlock(this.listing, contents.labels, position, entered);
      return [listing, ...(await pairBlocks(contents.runs, position, entered))];
    }
    return tab in run.pages ? this.recordedBlocks(run.pages[tab]) : this.trialBlocks();
  }

  async recordedBlocks(number) {
    this.recorded = new RecordedPage(await part(number), this.entered);
    return this.recorded.show();
  }

  async trialBlocks() {
    const { trial, trials, run: { best, trialPages } } = this;
    const blocks = trial in trialPages
      ? await this.recordedBlocks(trialPages[trial])
      : trials.briefBlocks(trial, best, Object.keys(trialPages).length);
    const controls = [counterOf("trial", "Trial", trial + 1, trials.count)];
    if (best !== null) {
      const disabled = trial === best, hint = disabled ? "This is the best trial." : "";
      controls.push(controlOf("trial", "button", "Best", { disabled, hint, action: () => (this.trial = best) }));
    }
    blocks.find(({ id }) => id === "trial").controls.unshift(...controls);
    return blocks;
  }
}

/** Show a report in an element. `contents` is the number of the part that lists its runs. */
async function openReport(el, contents) {
  const [plotly, listed] = await Promise.all([unpacked(document.getElementById("plotly")), part(contents)]);
  document.head.append(element("script", { textContent: plotly }));
  shared.Plotly = globalThis.Plotly;

  const report = new Report(listed);
  let answered = Promise.resolve(); // requests are answered in order, though each may wait for a chunk
  const send = (request) => (answered = answered.then(async () => {
    await report.handle(request);
    await board.show(await report.page());
  }).catch(console.error));
  const board = new Board(el, send);
  send({ ask: "run", run: 0 });
}
