// The frame of a dashboard, which shows the pages that the kernel describes.

const FRAME = `
  <div class="tl-head">
    <div class="tl-title"><b class="tl-task"></b><span class="tl-device"></span></div>
    <span class="tl-doing" aria-live="polite"></span>
    <span class="tl-state" role="status">connecting</span>
  </div>
  <progress max="1" value="0" aria-label="Budget spent"></progress>
  <div class="tl-statistics"></div>
  <div class="tl-top"></div>
  <p class="tl-note tl-reason"></p>
  <p class="tl-error tl-alert" role="alert"></p>
  <div class="tl-tabs" role="tablist"></div>
  <div class="tl-blocks" role="tabpanel"></div>
  <div class="tl-script" hidden><button type="button">Copy as Python</button><span class="tl-note"></span><pre tabindex="0"></pre></div>`;

class Board {
  constructor(el, send) {
    Object.assign(this, { el, send, blocks: new Map(), tabs: new Map(), painted: Promise.resolve() });
    el.classList.add("tl-dashboard");
    el.innerHTML = FRAME;
    showHints(el);
    // Keys typed here are not the notebook's shortcuts.
    el.dataset.lmSuppressShortcuts = "true";
    el.addEventListener("keydown", (event) => event.stopPropagation());
    this.part("tabs").onkeydown = ({ key, target }) => {
      const next = { ArrowRight: target.nextSibling, ArrowLeft: target.previousSibling }[key];
      next?.focus();
      next?.click();
    };
    const [copy, , code] = this.part("script").children;
    copy.onclick = () => {
      getSelection().selectAllChildren(code);
      // Unlike the clipboard's own API, this also works in frames and without HTTPS.
      document.execCommand("copy");
    };
  }

  part(name) {
    return this.el.querySelector(`.tl-${name}`);
  }

  /** The version of each panel on show, whose body the kernel need not send again. */
  drawn() {
    return Object.fromEntries([...this.blocks].map(([id, block]) => [id, block.version]));
  }

  /** Update the text and the controls at once. The promise is of the panels, drawn in order. */
  show(page) {
    this.showHead(page);
    arrange(this.part("tabs"), page.tabs.length > 1 ? page.tabs.map((name) => this.tab(name, page.tab)) : []);
    for (const spec of page.blocks) {
      if (!this.blocks.has(spec.id)) this.blocks.set(spec.id, new Block(spec.id, this.send));
      this.blocks.get(spec.id).update(spec);
    }
    for (const [name, top] of [["top", true], ["blocks", false]]) {
      const specs = page.blocks.filter((spec) => spec.top === top);
      arrange(this.part(name), specs.map((spec) => this.blocks.get(spec.id).el));
    }
    const paint = async () => {
      for (const spec of page.blocks) {
        const block = this.blocks.get(spec.id);
        if (block.el.isConnected) await block.draw(spec);
      }
    };
    return (this.painted = this.painted.then(paint).catch(console.error));
  }

  showHead({ head, doing, error, script }) {
    const texts = { ...head, reason: head.note, doing: doing && `${doing}\u2026`, alert: error };
    for (const name of ["task", "device", "state", "reason", "doing", "alert"]) {
      setText(this.part(name), texts[name]);
    }
    this.part("state").dataset.state = head.state;
    Object.assign(this.el.querySelector("progress"), { value: head.progress ?? 0, hidden: head.progress === undefined });
    const statistics = JSON.stringify(head.statistics);
    if (statistics !== this.statistics) {
      this.statistics = statistics;
      const pair = ([label, value, hint]) => {
        const node = element("div", {}, element("span", {}, label), element("b", {}, value));
        explain(node, hint);
        return node;
      };
      this.part("statistics").replaceChildren(...(head.statistics ?? []).map(pair));
    }
    this.part("script").hidden = !script;
    const [, length, code] = this.part("script").children;
    setText(length, `${script?.split("\n").length} lines, which repeat this in a new kernel`);
    setText(code, script);
  }

  alert(text) {
    setText(this.part("alert"), text);
  }

  /** Keep what is on show, and make it plain that it is no longer live. */
  disconnect() {
    const note = "The kernel has been restarted or shut down. Run this cell again to go on.";
    for (const [name, text] of [["state", "disconnected"], ["reason", note], ["doing"], ["alert"]]) {
      setText(this.part(name), text);
    }
    this.part("state").dataset.state = "disconnected";
    this.el.classList.add("tl-disconnected");
    for (const control of this.el.querySelectorAll(":is(.tl-top, .tl-tabs, .tl-blocks) :is(button, input, select)")) {
      control.disabled = true;
    }
  }

  tab(name, current) {
    if (!this.tabs.has(name)) {
      const onclick = () => {
        for (const [other, tab] of this.tabs) tab.ariaSelected = String(other === name);
        this.send({ ask: "tab", name });
      };
      this.tabs.set(name, element("button", { type: "button", role: "tab", onclick }, name));
    }
    const isCurrent = name === current;
    return Object.assign(this.tabs.get(name), { ariaSelected: String(isCurrent), tabIndex: isCurrent ? 0 : -1 });
  }

  close() {
    for (const block of this.blocks.values()) block.close();
  }
}
