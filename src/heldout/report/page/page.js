"use strict";
(() => {
  const byId = (id) => document.getElementById(id);
  const controls = byId("controls");
  if (!controls) return;

  const PAGE = 25;
  const [search, direction, field, more, list] = ["search", "direction", "field", "more", "cases"].map(byId);
  // Parsing thousands of cases takes seconds, so each stays markup until it is shown. Users' text
  // in it is escaped, and so holds no angle bracket. It may hold quotes, so match only within tags.
  const markup = list.innerHTML + (byId("further")?.textContent ?? "");
  const cases = markup.split("</article>").slice(0, -1).map((html, number) => {
    const [, moved, id] = html.match(/<article class="case (\w+)">.*?<h3[^<>]*>([^<]*)/s);
    return { html, number, moved, id };
  });
  const NAMED = { amp: "&", lt: "<", gt: ">", quot: '"', nbsp: "\u00a0", "#x27": "'" };
  const decoded = (_, name) => NAMED[name] ?? String.fromCodePoint(Number(name.slice(1)));
  const plain = (html) => html.replace(/&([#\w]+);/g, decoded).toLowerCase();
  const textOf = (each) =>
    (each.text ??= plain(Array.from(each.html.matchAll(/ data-text[^<>]*>([^<]*)/g), (found) => found[1]).join("\n")));
  const filtersOf = (each) =>
    (each.filters ??= new Map(
      Array.from(each.html.matchAll(/<span [^<>]*data-filter="(\d+)"(?: data-size="([^"]*)")?/g), (found) => [
        found[1],
        Number(found[2] ?? 0),
      ]),
    ));
  const question = () => JSON.stringify([search.value, direction.value, field?.selectedIndex]);
  // With the list as it was, the browser itself returns to the same place after Back or a reload.
  let { asked = question(), limit = PAGE, unfolded = [] } = history.state ?? {};
  let shown = [];

  function remember() {
    try {
      history.replaceState({ asked, limit, unfolded }, "");
    } catch {
      // A notebook's frame has no history of its own.
    }
  }

  /** Cut each long text short, above a button that shows the rest. */
  function fold() {
    const texts = shown.flatMap((each, place) =>
      Array.from(list.children[place].querySelectorAll(".text"), (text, n) => [text, `${each.number} ${n}`]),
    );
    for (const [text, key] of texts) text.classList.toggle("open", unfolded.includes(key));
    const cut = texts.filter(([text]) => text.scrollHeight > text.clientHeight + 1);
    for (const button of list.querySelectorAll(".unfold")) button.remove();
    for (const [text, key] of cut) {
      const button = Object.assign(document.createElement("button"), { className: "unfold", textContent: "Show the rest" });
      button.addEventListener("click", () => {
        unfolded.push(key);
        text.classList.add("open");
        button.remove();
        text.tabIndex = -1;
        text.focus({ preventScroll: true });
        remember();
      });
      text.after(button);
    }
  }

  function show() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const filter = field?.selectedOptions[0].dataset.filter;
    const found = cases.filter(
      (each) =>
        (!direction.value || each.moved === direction.value) &&
        (!filter || filtersOf(each).has(filter)) &&
        words.every((word) => textOf(each).includes(word)),
    );
    if (filter) found.sort((a, b) => b.filters.get(filter) - a.filters.get(filter));
    if (words.length) {
      const wanted = search.value.trim().toLowerCase();
      const closeness = (id) => (id === wanted) + id.includes(wanted);
      for (const each of found) each.closeness = closeness(plain(each.id));
      found.sort((a, b) => b.closeness - a.closeness);
    }
    shown = found.slice(0, limit);
    list.innerHTML = shown.map((each) => `${each.html}</article>`).join("");
    fold();
    more.hidden = shown.length === found.length;
    byId("count").textContent = found.length
      ? `Showing ${shown.length.toLocaleString("en")} of ${found.length.toLocaleString("en")}.`
      : "No listed case matches.";
  }

  function follow() {
    if (question() === asked) return;
    [asked, limit] = [question(), PAGE];
    show();
    remember();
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
    remember();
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
    if (event.key === "/" && !event.ctrlKey && !event.metaKey && event.target !== search) {
      event.preventDefault();
      search.focus();
    }
  });
  let width = innerWidth;
  addEventListener("resize", () => {
    if (width !== innerWidth) fold();
    width = innerWidth;
  });
  const before = JSON.parse(asked);
  [search.value, direction.value] = before;
  if (field) field.selectedIndex = before[2];
  list.classList.add("folding");
  controls.hidden = false;
  show();
})();
