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

// A table is one tab stop, from which the left and right arrow keys go along its headings.
for (const table of document.querySelectorAll("table.sortable")) {
  const buttons = [...table.tHead.querySelectorAll("button")];
  for (const button of buttons) {
    button.addEventListener("click", () => sortBy(table, button.parentNode));
  }
  table.parentNode.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const next = buttons[buttons.indexOf(event.target) + step];
    if (!next || event.altKey || event.metaKey) return;
    event.preventDefault();
    next.focus();
  });
}
