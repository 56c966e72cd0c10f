"use strict";
(() => {
  const byId = (id) => document.getElementById(id);
  const controls = byId("controls");
  if (!controls) return;

  const PAGE = 25;
  const [search, direction, field, more, list] = ["search", "direction", "field", "more", "cases"].map(byId);
  // Parsing thousands of cases takes seconds, so each stays markup until it is shown. Users' text
  // in it is escaped, and so holds no angle bracket or quote.
  const markup = list.innerHTML + (byId("further")?.textContent ?? "");
  const cases = markup.split("</article>").slice(0, -1).map((html) => ({ html }));
  const NAMED = { amp: "&", lt: "<", gt: ">", quot: '"', nbsp: "\u00a0", "#x27": "'" };
  const decoded = (_, name) => NAMED[name] ?? String.fromCodePoint(Number(name.slice(1)));
  const textOf = (each) =>
    (each.text ??= Array.from(each.html.matchAll(/ data-text[^<>]*>([^<]*)/g), (found) => found[1])
      .join("\n")
      .replace(/&([#\w]+);/g, decoded)
      .toLowerCase());
  const filtersOf = (each) =>
    (each.filters ??= new Map(
      Array.from(each.html.matchAll(/<span [^<>]*data-filter="(\d+)"(?: data-size="([^"]*)")?/g), (found) => [
        found[1],
        Number(found[2] ?? 0),
      ]),
    ));
  let limit = PAGE;
  let asked;

  function show() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const filter = field?.selectedOptions[0].dataset.filter;
    const found = cases.filter(
      (each) =>
        (!direction.value || each.html.includes(`class="case ${direction.value}"`)) &&
        (!filter || filtersOf(each).has(filter)) &&
        words.every((word) => textOf(each).includes(word)),
    );
    if (filter) found.sort((a, b) => b.filters.get(filter) - a.filters.get(filter));
    const shown = found.slice(0, limit);
    list.innerHTML = shown.map((each) => `${each.html}</article>`).join("");
    more.hidden = shown.length === found.length;
    byId("count").textContent = found.length
      ? `Showing ${shown.length.toLocaleString("en")} of ${found.length.toLocaleString("en")}.`
      : "No listed case matches.";
  }

  function follow() {
    const now = JSON.stringify([search.value, direction.value, field?.selectedIndex]);
    if (now === asked) return;
    [asked, limit] = [now, PAGE];
    show();
  }

  controls.addEventListener("input", follow);
  // After Back or a reload, a browser restores the controls late and without an event.
  addEventListener("pageshow", () => {
    follow();
    setTimeout(follow);
  });
  more.addEventListener("click", () => {
    const next = limit;
    limit += 4 * PAGE;
    show();
    const node = list.children[next];
    node.tabIndex = -1;
    node.focus();
  });
  document.addEventListener("click", ({ target }) => {
    const pick = target.closest(".estimates tr")?.querySelector(".pick");
    if (!pick || !(target === pick || getSelection().isCollapsed)) return;
    search.value = direction.value = "";
    field.querySelector(`[data-filter="${pick.dataset.filter}"]`).selected = true;
    follow();
    byId("changes").scrollIntoView();
    field.focus({ preventScroll: true });
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "/" && !event.ctrlKey && !event.metaKey && !controls.contains(event.target)) {
      event.preventDefault();
      search.focus();
    }
  });
  controls.hidden = false;
  follow();
})();
