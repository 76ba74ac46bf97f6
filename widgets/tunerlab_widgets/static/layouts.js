// A figure's layout, adapted to the page's theme and to the width that it has.

const CHARACTER_PX = 6.3;
const LINE_PX = 13;
const LEGEND_PX = 30; // of one line, for which every figure has room
const NARROW_PX = 560;

function themed(layout, version) {
  const lines = { gridcolor: "rgba(128,128,128,0.2)", zerolinecolor: "rgba(128,128,128,0.5)" };
  const axes = Object.entries(layout).filter(([key]) => /^[xy]axis\d*$/.test(key));
  return {
    ...layout,
    ...Object.fromEntries(axes.map(([key, axis]) => [key, { ...axis, ...lines }])),
    font: { size: 11 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    modebar: { bgcolor: "rgba(0,0,0,0)", color: "#999", activecolor: "#0072B2" },
    selectionrevision: version, // the kernel draws the selection, in every view
  };
}

/** Return the lines of a label, broken anew if one is too long. An HTML entity is never split. */
function linesOf(label, length) {
  const given = String(label).split("<br>");
  if (given.every((line) => line.length <= length)) return given;
  const lines = [];
  for (const word of given.join(" ").match(new RegExp(`(?:&\\w+;|\\S){1,${length}}`, "g")) ?? []) {
    if (lines.at(-1)?.length + word.length < length) lines[lines.length - 1] += ` ${word}`;
    else lines.push(word);
  }
  return lines;
}

function withTitleWithin(axis, pixels) {
  const text = linesOf(axis.title?.text ?? "", Math.max(Math.floor(pixels / 7.2), 12)).join("<br>");
  return { ...axis, title: { ...axis.title, text } };
}

/** Break long labels, so that they take two fifths of the width at most, and make room for them. */
function reflowed(layout, available = 700) {
  const width = Math.max(available, layout.meta?.minWidth ?? 0);
  const fitted = { ...layout, width };
  let labelsPx = 50;
  if (layout.yaxis.ticktext?.length) {
    const labels = layout.yaxis.ticktext.map((label) => linesOf(label, Math.floor((0.4 * width) / CHARACTER_PX)));
    fitted.yaxis = { ...layout.yaxis, ticktext: labels.map((lines) => lines.join("<br>")) };
    const rowPx = LINE_PX * Math.max(...labels.map((lines) => lines.length)) + 5;
    fitted.height = Math.max(layout.height, 90 + rowPx * labels.length);
    labelsPx = CHARACTER_PX * Math.max(8, ...labels.flat().map((line) => line.length));
  }
  for (const key of Object.keys(layout).filter((key) => /^xaxis\d*$/.test(key))) {
    fitted[key] = withTitleWithin(layout[key], width - labelsPx - 20);
  }

  fitted.legend = { ...layout.legend, maxheight: 2000 };
  if (width < NARROW_PX) {
    Object.assign(fitted.legend, { xref: "container", yref: "container", x: 0, y: 1, yanchor: "top" });
    fitted.margin = { ...layout.margin, t: Math.min(layout.margin.t, 12) };
  }
  return fitted;
}

/** Return the pixels that a drawn figure's legend takes beyond one line. */
function legendExcess(graph) {
  const height = graph.querySelector(".legend .bg")?.getAttribute("height") ?? 0;
  return Math.max(Math.round(height - LEGEND_PX), 0);
}
