"use strict";
const collator = new Intl.Collator("en", { numeric: true });

function sortBy(table, heading) {
  const numeric = heading.classList.contains("n");
  const now = heading.getAttribute("aria-sort");
  const sign = (now ? now === "ascending" : numeric) ? -1 : 1;
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const entries = [...table.tBodies[0].rows].map((row) => {
    const cell = row.cells[heading.cellIndex];
    const key = numeric ? parseFloat(cell.dataset.value) : cell.textContent;
    return { row, key, blank: numeric ? Number.isNaN(key) : key === "" };
  });
  // Blanks come last in both directions.
  entries.sort((a, b) =>
    a.blank || b.blank
      ? a.blank - b.blank
      : sign * (numeric ? a.key - b.key : collator.compare(a.key, b.key)));
  for (const { row } of entries) table.tBodies[0].append(row);
}

function addFilter(table) {
  const input = Object.assign(document.createElement("input"), {
    type: "search", placeholder: "Filter rows", ariaLabel: "Filter rows",
  });
  input.addEventListener("input", () => {
    const words = input.value.toLowerCase().split(/\s+/);
    for (const row of table.tBodies[0].rows) {
      const names = [...row.cells].filter((cell) => !cell.dataset.value);
      const text = names.map((cell) => cell.textContent).join(" ").toLowerCase();
      row.hidden = !words.every((word) => text.includes(word));
    }
  });
  table.parentNode.before(input);
}

for (const table of document.querySelectorAll("table.sortable")) {
  for (const heading of table.tHead.rows[0].cells) {
    heading.firstElementChild.addEventListener("click", () => sortBy(table, heading));
  }
  if (table.tBodies[0].rows.length > 15) addFilter(table);
}
