// Choosing among a report's runs: the picker, the table, and two runs side by side.

const MAX_IN_MENU = 24;

/** Return the block that picks a run, if there are several. Its control's value starts with a number. */
function pickerBlocks(labels, position) {
  if (labels.length < 2) return [];
  if (labels.length > MAX_IN_MENU) {
    const controls = [counterOf("run", "Run", position + 1, labels.length)];
    return [blockOf("run", { top: true, controls, note: `of ${counted(labels.length)}. The Runs tab lists them.` })];
  }
  const options = labels.map((label, i) => `${i + 1}. ${label}`);
  return [blockOf("run", { top: true, controls: [controlOf("run", "select", "Run", { options, value: options[position] })] })];
}

function listingBlock({ rows, orders, pageRows }, labels, chosen, entered) {
  const filter = entered.get("runs/Filter") ?? "", words = filter.toLowerCase().split(/\s+/);
  const { head, positions } = orders[entered.get("runs/Order") ?? ""];
  const matching = positions.filter((i) => words.every((word) => labels[i].toLowerCase().includes(word)));
  const pages = Math.max(Math.ceil(matching.length / pageRows), 1), page = within(entered.get("runs/Page") ?? 1, pages);
  const first = (page - 1) * pageRows, shown = matching.slice(first, first + pageRows);

  const controls = [controlOf("runs", "text", "Filter", { value: filter, placeholder: "words of a name or a device" })];
  if (pages > 1) controls.push(counterOf("runs", "Page", page, pages));
  const ofAll = matching.length < labels.length ? ` that match, of ${counted(labels.length)} in all` : "";
  const range = `Rows ${first + Math.sign(shown.length)} to ${first + shown.length} of ${counted(matching.length)}${ofAll}.`;
  const table = {
    head,
    rows: shown.map((i) => (i === chosen ? rows[i].with(-1, "") : rows[i])), // no run is compared with itself
    marked: shown.map((i) => i === chosen),
  };
  const body = shown.length ? { table } : { empty: "No run has all those words." };
  return blockOf("runs", { wide: true, controls, note: shown.length < labels.length ? range : "", ...madePanel(body) });
}

/** Promise the blocks that set a run beside the one that the user has named, or else the next. */
async function pairBlocks(runs, chosen, entered) {
  const rival = within(entered.get("pair/With run") ?? ((chosen + 1) % runs.length) + 1, runs.length) - 1;
  const sides = await Promise.all([chosen, rival].map(async (i) => (await part(runs[i])).side));
  const merged = (kind) => {
    const rows = new Map();
    sides.forEach((side, column) => side[kind].forEach(([title, value]) => {
      const name = title.text ?? title;
      rows.set(name, (rows.get(name) ?? [title, "-", "-"]).with(column + 1, value));
    }));
    return [...rows.values()];
  };
  const results = merged("results"), knobs = merged("config");
  const table = {
    head: ["", ...sides.map(({ title }) => title)],
    rows: [...results, ...knobs],
    marked: [...results.map(() => false), ...knobs.map(([, a, b]) => a !== b)],
  };
  const controls = [counterOf("pair", "With run", rival + 1, runs.length)];
  const curves = sides.map(async ({ title, curve }, i) =>
    blockOf(`${i ? "second" : "first"} curve`, { title, ...(await recordedPanel(curve)) }));
  return [
    blockOf("pair", { title: "Side by side", wide: true, controls, ...madePanel({ table }) }),
    ...(await Promise.all(curves)),
  ];
}
