// A report's data, of which a chunk is unpacked only when one of its parts is wanted.

async function unpacked(script) {
  const text = atob(script.textContent);
  const bytes = new Uint8Array(text.length).map((_, i) => text.charCodeAt(i));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

const chunks = [...document.querySelectorAll("script[data-first]")]
  .map((script) => ({ script, first: Number(script.dataset.first) }));

/** Promise a fresh copy of a part, which its user may change. */
async function part(number) {
  const chunk = chunks.findLast(({ first }) => first <= number);
  chunk.lines ??= unpacked(chunk.script).then((text) => text.split("\n"));
  return JSON.parse((await chunk.lines)[number - chunk.first]);
}

/** Promise the fields of a block that show a recorded panel. */
async function recordedPanel(number) {
  const fillIn = async (fields) => {
    for (const [name, value] of Object.entries(fields)) {
      if (value?.constructor !== Object) continue;
      if ("$" in value) fields[name] = await part(value.$);
      else await fillIn(value);
    }
  };
  const body = await part(number);
  await Promise.all(body.figure?.data.map(fillIn) ?? []);
  return { body, version: String(number) };
}

/** Return the fields of a block that show a panel that was made here. */
function madePanel(body) {
  return { body, version: JSON.stringify(body) };
}

function blockOf(id, fields) {
  return { id, title: "", wide: false, top: false, controls: [], ...fields };
}

function controlOf(block, type, label, fields) {
  return { id: `${block}/${label}`, type, label, ...fields };
}

/** Return a field for a whole number from 1 to `max`. */
function counterOf(block, label, value, max) {
  return controlOf(block, "number", label, { value, min: 1, max, step: 1 });
}

const within = (number, max) => Math.min(Math.max(Math.round(number), 1), max);
const counted = (number) => number.toLocaleString("en-GB");
