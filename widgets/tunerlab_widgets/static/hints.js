// Explanations that appear beside whatever has the pointer or the focus.

/** Give a node a hint, or take it away. `area` is what the pointer has to be over. */
function explain(node, text, area = node) {
  if (!text) {
    delete area.dataset.hint;
    node.removeAttribute("aria-description");
    return;
  }
  area.dataset.hint = text;
  node.setAttribute("aria-description", text);
  if (node.tabIndex < 0 && node === area) node.setAttribute("tabindex", "0");
}

function showHints(board) {
  const bubble = element("div", { className: "tl-hint", role: "tooltip", hidden: true });
  board.append(bubble);
  const hide = () => (bubble.hidden = true);
  const show = ({ target }) => {
    const area = target.closest?.("[data-hint]");
    if (!area) return hide();
    Object.assign(bubble, { textContent: area.dataset.hint, hidden: false });
    const [frame, box] = [board, area].map((node) => node.getBoundingClientRect());
    const left = Math.min(box.left - frame.left, frame.width - bubble.offsetWidth - 4);
    Object.assign(bubble.style, { left: `${Math.max(left, 0)}px`, top: `${box.bottom - frame.top + 4}px` });
  };
  for (const name of ["pointerover", "focusin"]) board.addEventListener(name, show);
  for (const name of ["pointerleave", "focusout", "change"]) board.addEventListener(name, hide);
  board.addEventListener("keydown", ({ key }) => key === "Escape" && hide());
}
