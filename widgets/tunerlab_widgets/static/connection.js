// Talking to the kernel. The files of this folder are joined into one module.

const shared = (globalThis.tunerlab ??= {});
const RETRY_MS = 10000;
const OVERDUE_MS = 1500;
const BUSY = "The kernel is busy. This will be done when the running cell ends.";
const decoder = new TextDecoder();

const subshells = (shared.subshells ??= new WeakMap()); // by kernel, the promise of one's id

/** A subshell is a second thread of the kernel, which answers while a cell is running. */
function subshellOf(kernel) {
  if (!subshells.has(kernel)) {
    const id = kernel.requestCreateSubshell({}).done.then((reply) => reply.content.subshell_id);
    subshells.set(kernel, id);
    const remove = async () => kernel.requestDeleteSubshell({ subshell_id: await id });
    const forget = (_, status) => {
      if (!/restarting|dead/.test(status)) return;
      subshells.delete(kernel);
      kernel.statusChanged.disconnect(forget);
      removeEventListener("pagehide", remove);
    };
    kernel.statusChanged.connect(forget);
    addEventListener("pagehide", remove, { once: true });
  }
  return subshells.get(kernel);
}

/** Send a message as `model.send` does, but through a subshell if the host offers them. */
async function post(model, content) {
  const kernel = model.widget_manager?.kernel;
  if (!kernel?.supportsSubshells) return model.send(content);
  const header = {
    msg_id: `${Math.random()}-${Date.now()}`, msg_type: "comm_msg", version: "5.3",
    session: kernel.clientId, username: kernel.username, date: new Date().toISOString(),
    subshell_id: await subshellOf(kernel),
  };
  const message = { comm_id: model.get("comm_id"), data: { method: "custom", content } };
  kernel.sendShellMessage({ channel: "shell", header, parent_header: {}, metadata: {}, content: message, buffers: [] });
}

/** Call `onLost` once the kernel that has this widget is gone. */
function watchKernel(model, signal, onLost) {
  const kernel = model.widget_manager?.kernel;
  const onStatus = (_, status) => /restarting|dead/.test(status) && onLost();
  kernel?.statusChanged?.connect(onStatus);
  kernel?.disposed?.connect(onLost);
  model.on("comm:close", onLost);
  signal.addEventListener("abort", () => {
    kernel?.statusChanged?.disconnect(onStatus);
    kernel?.disposed?.disconnect(onLost);
    model.off("comm:close", onLost);
  });
}

function download(name, data) {
  const href = URL.createObjectURL(new Blob([data]));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

/** Return a function that sends a request and promises a page. */
function connect(model, signal, onPush) {
  const waiting = new Map([["push", onPush]]);
  const receive = (reply, [data, file] = []) => {
    if (reply.download && waiting.has(reply.ticket)) download(reply.download, file);
    waiting.get(reply.ticket)?.(reply.plotly ? null : JSON.parse(decoder.decode(data)));
  };
  model.on("msg:custom", receive);
  signal.addEventListener("abort", () => model.off("msg:custom", receive));
  return (request) => {
    const ticket = Math.random().toString(36);
    return new Promise((resolve) => {
      waiting.set(ticket, resolve);
      if (!signal.aborted) post(model, { ...request, ticket });
    }).finally(() => waiting.delete(ticket));
  };
}

/** plotly.js comes from the kernel's installed package, once for the whole page. */
function initialize({ model }) {
  model.on("msg:custom", (reply, [script] = []) => {
    if (!reply.plotly || shared.Plotly) return;
    const module = { exports: {} };
    new Function("module", "exports", "define", decoder.decode(script))(module, module.exports);
    shared.Plotly = module.exports.react ? module.exports : globalThis.Plotly;
  });
}

/** Wait until the browser has painted. A hidden page paints nothing, hence the time limit. */
function painted() {
  return new Promise((done) => {
    requestAnimationFrame(() => setTimeout(done));
    setTimeout(done, 100);
  });
}

function render({ model, el }) {
  const closed = new AbortController();
  const ask = connect(model, closed.signal, (page) => board.show(page));
  let wake = () => {}; // cuts short the wait for the next poll, after the user has acted

  async function update(request, onAnswer) {
    const page = await ask({ ...request, drawn: board.drawn() });
    onAnswer?.();
    const shown = board.show(page);
    // The kernel holds its timings back until the page has been painted.
    shown.then(painted).then(() => closed.signal.aborted || post(model, { ask: "drawn" }));
    if (request.ask !== "press") await shown;
    return page;
  }

  const board = new Board(el, async (request) => {
    const overdue = setTimeout(() => closed.signal.aborted || board.alert(BUSY), OVERDUE_MS);
    await update(request, () => clearTimeout(overdue));
    wake();
  });
  watchKernel(model, closed.signal, () => {
    closed.abort();
    board.disconnect();
  });

  async function poll() {
    while (!closed.signal.aborted) {
      const needsPlotly = !shared.Plotly && !(Date.now() - shared.plotlyAskedAt < RETRY_MS);
      if (needsPlotly) shared.plotlyAskedAt = Date.now();
      const began = Date.now();
      let wasWoken = false;
      wake = () => (wasWoken = true);
      const answers = Promise.all([update({ ask: "view" }), needsPlotly && ask({ ask: "plotly" })]);
      // A request is lost if the connection drops. Without subshells, more would only pile up.
      const isLost = new Promise((done) => model.widget_manager?.kernel?.supportsSubshells && setTimeout(done, RETRY_MS, []));
      const [page] = await Promise.race([answers, isLost]);
      if (!page || needsPlotly || wasWoken) continue;
      const delayMs = shared.Plotly ? Math.max(page.poll_ms - (Date.now() - began), 150) : 200;
      await new Promise((done) => {
        wake = () => setTimeout(done, 100);
        setTimeout(done, delayMs);
      });
    }
  }

  poll();
  return () => {
    if (!closed.signal.aborted) post(model, { ask: "closed" });
    closed.abort();
    board.close();
  };
}
