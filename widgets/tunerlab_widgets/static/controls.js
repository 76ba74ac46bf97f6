// Buttons and fields. Each is made once and then updated, so that it keeps the focus.

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function setText(target, text = "") {
  if (target.textContent !== text) target.textContent = text;
}

/** Make `parent`'s children these, moving none that is already in its place. */
function arrange(parent, children) {
  for (const child of [...parent.children]) if (!children.includes(child)) child.remove();
  children.forEach((child, i) => {
    if (parent.children[i] !== child) parent.insertBefore(child, parent.children[i] ?? null);
  });
}

class Control {
  constructor({ id, type, label }, send) {
    this.pending = 0; // requests that the kernel has not answered
    const submit = async (request) => {
      this.pending++;
      this.el.setAttribute("aria-busy", "true");
      await send({ ...request, control: id });
      if (--this.pending) return;
      this.el.removeAttribute("aria-busy");
      this.update(this.spec);
    };
    if (type === "button") {
      this.el = element("button", { type: "button" }, label);
      this.el.onclick = () => this.el.ariaDisabled !== "true" && submit({ ask: "press" });
      return;
    }
    if (type === "checkboxes") {
      this.field = element("span");
      this.el = element("fieldset", {}, element("legend", {}, label), this.field);
    } else {
      this.field = type === "select" ? element("select") : element("input", { type });
      this.field.ariaLabel = label;
      this.readout = element("output");
      this.el = element("label", {}, element("span", {}, label), this.field, this.readout);
    }
    this.el.oninput = () => {
      this.edited = true;
      if (type !== "range") return;
      setText(this.readout, this.field.value);
      // A slider that is being dragged sends its value as often as the kernel answers.
      if (!this.pending) submit({ ask: "set", value: this.field.valueAsNumber });
    };
    this.el.onchange = () => {
      this.edited = false;
      const ticked = () => [...this.field.querySelectorAll(":checked")].map((box) => box.value);
      const isNumber = type === "number" || type === "range";
      const value = type === "checkboxes" ? ticked() : isNumber ? this.field.valueAsNumber : this.field.value;
      submit({ ask: "set", value: Number.isNaN(value) ? null : value });
    };
  }

  update(spec) {
    const { field } = this;
    this.spec = spec;
    explain(field ?? this.el, spec.hint, this.el);
    if (spec.type === "button") {
      // Not `disabled`, which would drop the keyboard's focus.
      this.el.ariaDisabled = String(spec.disabled);
      this.el.classList.toggle("tl-primary", Boolean(spec.primary));
      return;
    }
    const options = JSON.stringify(spec.options);
    const isNew = options !== this.options;
    if (isNew) {
      this.options = options;
      field.replaceChildren(...spec.options.map((value) => spec.type === "select"
        ? element("option", { value }, value)
        : element("label", {}, element("input", { type: "checkbox", value }), value)));
    }
    for (const name of ["min", "max", "step"]) if (name in spec) field[name] = spec[name];
    field.placeholder = spec.placeholder ?? "";
    if (!isNew && (this.edited || this.pending)) return;
    if (spec.type === "checkboxes") {
      for (const box of field.querySelectorAll("input")) box.checked = spec.value.includes(box.value);
    } else if (field.value !== String(spec.value)) {
      field.value = spec.value;
    }
    if (spec.type === "range") setText(this.readout, String(spec.value));
  }
}
