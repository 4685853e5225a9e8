// An element's data-of has the tags of report/filters.py, such as "e0 t3 p0 l12".
const OUT = "filtered-out";

// Inner elements come first. Each goes if it has such contents, and none of them is left.
const CONTENTS = [
  [".lp-findings > div", "[data-of]"],
  [".lp-map", ".lp-scroll tbody tr"],
  [".lp-map", ".lp-scroll thead [data-of]"],
  [".charts figure", ".curve:not(.level)"],
  [".chart-group", "figure"],
  [".sheet", "tbody tr"],
  ["details", ":scope > .sheet"],
];
const IN_SECTION = ".lp-findings > div, .lp-map, .chart-group, .sheet, details";

function matches(tags, wanted) {
  const ofKind = (letter) => tags.filter((tag) => tag[0] === letter);
  if (wanted.tags.some((tag) => ofKind(tag[0]).length && !tags.includes(tag))) return false;
  const layers = ofKind("l").map((tag) => Number(tag.slice(1)));
  if (!wanted.range || !layers.length) return true;
  return layers.some((layer) => layer >= wanted.range[0] && layer <= wanted.range[1]);
}

function noneLeft(element, selector) {
  const contents = [...element.querySelectorAll(selector)];
  return contents.length > 0 && contents.every((item) => item.closest(`.${OUT}`));
}

function hideOthers(part, wanted) {
  for (const element of part.querySelectorAll(`.${OUT}`)) element.classList.remove(OUT);
  for (const element of part.querySelectorAll("[data-of]")) {
    if (!matches(element.dataset.of.split(" "), wanted)) element.classList.add(OUT);
  }
  for (const heading of part.querySelectorAll(`.lp-scroll thead .${OUT}`)) {
    for (const row of heading.closest("table").tBodies[0].rows) {
      row.cells[heading.cellIndex].classList.add(OUT);
    }
  }
  for (const [outer, inner] of CONTENTS) {
    for (const element of part.querySelectorAll(outer)) {
      if (noneLeft(element, inner)) element.classList.add(OUT);
    }
  }
  for (const section of part.querySelectorAll("section")) {
    section.classList.toggle("all-filtered-out", noneLeft(section, IN_SECTION));
  }
}

function applyFilters(form) {
  const part = form.closest("article");
  const menus = [...form.querySelectorAll("select.menu")].filter((menu) => menu.value);
  const [from, to] = ["from", "to"].map((name) => form.elements[name]?.value);
  const range = from || to ? [Number(from || 0), Number(to || Infinity)] : null;
  hideOthers(part, { tags: menus.map((menu) => menu.value), range });

  const terms = menus.map((menu) => `${menu.name} ${menu.selectedOptions[0].text}`);
  if (range) terms.push(`layers ${from || 0} to ${to || "the last"}`);
  const scores = part.querySelectorAll("[id^=scores] tbody tr");
  const left = [...scores].filter((row) => !row.classList.contains(OUT)).length;
  const count = left ? `${left} of ${scores.length} scores` : "No score matches";
  form.elements.status.value = terms.length ? `${count}: ${terms.join(", ")}` : "";
  form.elements.clear.hidden = !terms.length;
}

for (const form of document.querySelectorAll("form.filters")) {
  const { toggle, clear } = form.elements;
  form.hidden = false;
  form.addEventListener("change", () => applyFilters(form));
  toggle.addEventListener("click", () => {
    toggle.setAttribute("aria-expanded", toggle.getAttribute("aria-expanded") === "false");
  });
  clear.addEventListener("click", () => {
    form.reset();
    applyFilters(form);
    form.querySelector("select").focus();
  });
}
