// Making elements. A string always becomes a text node, never markup.

function filled(made, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.filter(Boolean));
  return made;
}

export const find = (selector) => document.querySelector(selector);
export const element = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
export const shape = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS(find("svg").namespaceURI, tag), attributes, children);
export const swatch = (colour) => element("i", { class: "swatch", style: `background: ${colour}` });

/** Shows lines beside the pointer, or with none hides them. */
export function tip(event, title, ...lines) {
  const box = find("#tip");
  box.hidden = title === undefined;
  if (box.hidden) return;
  box.replaceChildren(element("b", {}, title), ...lines.map((line) => element("p", {}, line)));
  box.style.left = "0";
  box.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - box.offsetWidth - 8))}px`;
  box.style.top = `${Math.min(event.clientY + 16, innerHeight - box.offsetHeight - 8)}px`;
}
