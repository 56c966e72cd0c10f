"use strict";
(() => {
  const byId = (id) => document.getElementById(id);
  const controls = byId("controls");
  if (!controls) return;

  const PAGE = 25;
  const [search, direction, field, more] = ["search", "direction", "field", "more"].map(byId);
  const textsOf = (node, selector) => Array.from(node.querySelectorAll(selector), (n) => n.textContent);
  const cases = Array.from(document.querySelectorAll(".case"), (node) => ({
    node,
    text: textsOf(node, "[data-text]").join("\n").toLowerCase(),
    fields: textsOf(node, ".field"),
  }));
  let limit = PAGE;

  function show() {
    const words = search.value.toLowerCase().split(/\s+/);
    const found = cases.filter(
      (each) =>
        (!direction.value || each.node.classList.contains(direction.value)) &&
        (!field?.value || each.fields.includes(field.value)) &&
        words.every((word) => each.text.includes(word)),
    );
    const shown = new Set(found.slice(0, limit));
    for (const each of cases) each.node.hidden = !shown.has(each);
    more.hidden = shown.size === found.length;
    byId("count").textContent = found.length
      ? `Showing ${shown.size} of ${found.length}.`
      : "No listed case matches.";
    return found;
  }

  controls.addEventListener("input", () => {
    limit = PAGE;
    show();
  });
  more.addEventListener("click", () => {
    const next = limit;
    limit += 4 * PAGE;
    const { node } = show()[next];
    node.tabIndex = -1;
    node.focus();
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "/" && !event.ctrlKey && !event.metaKey && !controls.contains(event.target)) {
      event.preventDefault();
      search.focus();
    }
  });
  controls.hidden = false;
  show();
})();
