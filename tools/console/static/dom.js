// Builds elements. Text only ever becomes text nodes, so nothing that a user has typed can become markup.

/** h("p.muted", {title: "…"}, "text", child): attributes are optional, and `on…` ones are listeners. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(rest[0]?.constructor === Object ? rest.shift() : {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null) element.setAttribute(name, value);
  }
  return fill(element, ...rest);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** Shows these items, keeping the element of any whose key is unchanged, so that a click on it is not lost. */
export function reconcile(parent, items, keyOf, build) {
  const before = new Map([...parent.children].map((child) => [child.dataset.key, child]));
  const after = items.map((item) => {
    const key = String(keyOf(item));
    const element = before.get(key) ?? build(item);
    before.delete(key);
    element.dataset.key = key;
    return element;
  });
  for (const gone of before.values()) gone.remove();
  after.forEach((element, index) => {
    if (parent.children[index] !== element) parent.insertBefore(element, parent.children[index] ?? null);
  });
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export const key = (kind) => h(`i.key.${kind}`);

export const panel = (title, tools, ...body) => h("section.panel", h("div.bar", h("h2", title), tools), ...body);

export const facts = (entries) =>
  h("dl.facts", entries.filter(Boolean).map(([name, value, kind]) => h(`div.${kind ?? ""}`, h("dt", name), h("dd", value))));

export const headings = (...names) =>
  h("thead", h("tr", names.map((name) => (name[0] === "#" ? h("th.number", name.slice(1)) : h("th", name)))));

/** A table row that opens something, by mouse or by keyboard. */
export const row = (open, ...cells) =>
  h("tr", { tabindex: 0, onclick: open, onkeydown: (event) => event.key === "Enter" && open() }, ...cells);

/** A headline number with a line of detail. */
export function figure(name, extra = "") {
  const value = h("dd.clip", "–");
  const detail = h("dd.clip");
  const element = h(`dl.panel.figure.${extra}`, { "data-figure": name }, h("dt", name), value, detail);
  const classes = element.className;
  const show = (text, note = "", tone = "") => {
    setText(value, text);
    setText(detail, note);
    element.title = `${text}\n${note}`;
    element.className = `${classes} ${tone}`;
  };
  return { element, show };
}

/** Buttons of which one is pressed. `options` are [value, label] pairs. */
export function choice(options, chosen, onChange) {
  const buttons = options.map(([value, label]) => {
    const onclick = (event) => {
      for (const button of buttons) button.ariaPressed = button === event.currentTarget;
      onChange(value);
    };
    return h("button", { type: "button", "aria-pressed": value === chosen, onclick }, label);
  });
  return h("div.choice", buttons);
}

let toastTimer;
export function complain(error) {
  const toast = fill(document.getElementById("toast"), error.message);
  toast.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.hidden = true), 6000);
}
