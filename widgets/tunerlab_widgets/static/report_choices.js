// A recorded page, whose menus and sliders move among the settings that were recorded.

class RecordedPage {
  /** `entered` has what the user has chosen, by control. */
  constructor({ blocks, groups }, entered) {
    Object.assign(this, { blocks, groups, entered });
  }

  /** Return a group's setting that the user has chosen or, if it is not recorded, the first. */
  chosen({ controls, settings }) {
    const wanted = controls.map((id, i) => this.entered.get(id) ?? settings[0][0][i]);
    return settings.find(([values]) => values.every((value, i) => value === wanted[i])) ?? settings[0];
  }

  /** Return the values that a control has been recorded at, while the others stay as they are. */
  offered(id) {
    const group = this.groups.find(({ controls }) => controls.includes(id));
    if (!group) return [];
    const [present] = this.chosen(group), index = group.controls.indexOf(id);
    return group.settings
      .filter(([values]) => values.every((value, i) => i === index || value === present[i]))
      .map(([values]) => values[index]);
  }

  /** Set a control, to the nearest recorded value if it is a number. Return whether it is here. */
  set(id, value) {
    const group = this.groups.find(({ controls }) => controls.includes(id));
    if (!group) return false;
    const [present] = this.chosen(group), from = present[group.controls.indexOf(id)];
    let offered = this.offered(id);
    // An arrow key moves a slider by one, which must not fall back to where it was.
    if (Math.abs(value - from) === 1 && !document.querySelector("input:active")) {
      offered = offered.filter((other) => Math.sign(other - from) === value - from);
    }
    const distance = (other) => (typeof other === "number" ? Math.abs(other - value) : Number(other !== value));
    const [nearest = from] = offered.sort((a, b) => distance(a) - distance(b));
    group.controls.forEach((other, i) => this.entered.set(other, other === id ? nearest : present[i]));
    return true;
  }

  /** Promise the blocks as they now are. */
  show() {
    const numbers = new Map([...this.blocks, ...this.groups.flatMap((group) => this.chosen(group)[1])]);
    return Promise.all([...numbers.values()].filter((number) => number !== null).map(async (number) => {
      const { panel, ...block } = await part(number);
      const notes = [block.note, ...block.controls.map((control) => this.shortfall(control))];
      const controls = block.controls.flatMap((control) => this.working(control));
      const content = panel === undefined ? {} : await recordedPanel(panel);
      return { ...block, ...content, controls, note: notes.filter(Boolean).join(" ") };
    }));
  }

  /** Return a control with only the options that work, or nothing if it cannot be moved. */
  working(control) {
    const offered = this.offered(control.id);
    if (offered.length < 2) return [];
    return control.options ? { ...control, options: control.options.filter((each) => offered.includes(each)) } : control;
  }

  /** Return a sentence on what the report leaves out of a control, if anything. */
  shortfall({ id, type, label, options, value, min, max }) {
    if (type === "checkboxes") {
      return value.length < options.length && `The report leaves out ${options.filter((each) => !value.includes(each)).join(", ")}.`;
    }
    const kept = this.offered(id).length, all = options?.length ?? max - min + 1;
    if (!kept || kept >= all) return "";
    if (kept === 1) return `The report leaves out the other choices of ${label} here.`;
    return `The report has ${counted(kept)} of the ${counted(all)} choices of ${label}${options ? "" : ", and goes to the nearest"}.`;
  }
}
