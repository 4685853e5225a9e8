// Shows the values of a map, a chart or some tokens on hover, on tap and on keyboard focus.
// Each is one tab stop, inside which the arrow keys move.
const tip = document.getElementById("tip");
const CLOSE = 4; // in a chart's units: points nearer than this overlap, and are shown together
let shown = null;

const visible = (elements) => [...elements].filter((element) => !element.closest(`.${OUT}`));
const across = (point) => point.cx.baseVal.value;
const nearest = (points, x) =>
  points.reduce((a, b) => (Math.abs(across(b) - x) < Math.abs(across(a) - x) ? b : a));

// The browser would show a title too, so it is kept elsewhere from its first use on.
function valueOf(element) {
  if (element.title) {
    element.dataset.tip = element.title;
    element.removeAttribute("title");
  }
  return element.dataset.tip ?? element.textContent;
}

function chartStops(chart) {
  const points = visible(chart.querySelectorAll(".curve:not(.level) [data-tip]"));
  const byPlace = new Map(points.map((point) => [across(point), point]));
  return [...byPlace.values()].sort((a, b) => across(a) - across(b));
}

function describePoints(point, chart) {
  const marked = [];
  const lines = [[chart.getAttribute("aria-label")]];
  for (const curve of visible(chart.querySelectorAll(".curve"))) {
    const own = nearest([...curve.querySelectorAll("[data-tip]")], across(point));
    const isLevel = curve.classList.contains("level");
    if (!isLevel && Math.abs(across(own) - across(point)) > CLOSE) continue;
    if (!isLevel) marked.push(own);
    const legend = chart.closest(".chart-group").querySelectorAll(".legend li");
    const key = [...legend].find((item) => item.dataset.label === curve.dataset.label);
    lines.push([key?.firstElementChild.cloneNode(true) ?? "", own.dataset.tip]);
  }
  return { marked, lines };
}

function describeSquare(square) {
  const columns = square.closest("table").tHead.rows[0].cells;
  const isLayer = (heading) => /\bl\d/.test(heading.closest("[data-of]").dataset.of);
  const name = (heading) =>
    (isLayer(heading) && /^\d/.test(heading.textContent) ? "layer " : "") + heading.textContent;
  const place = `${name(square.parentNode.cells[0])}, ${name(columns[square.cellIndex])}`;
  const lines = [[place], [valueOf(square)]];
  if (square.matches(".lp-chosen")) lines.push(["Chosen on validation data"]);
  if (square.matches(".lp-tied")) lines.push(["Not significantly different from the chosen one"]);
  return { marked: [square], lines };
}

// For each kind: its items by row, the item under a pointer, and what to mark and say for an item.
const KINDS = {
  ".lp-scroll": {
    rows: (map) => visible(map.querySelectorAll("tbody tr")).map((row) => visible(row.cells).slice(1)),
    under: (map, event) => event.target.closest("tbody td"),
    describe: describeSquare,
  },
  ".charts svg": {
    rows: (chart) => [chartStops(chart)],
    under(chart, event) {
      const pointer = new DOMPoint(event.clientX, event.clientY);
      return nearest(chartStops(chart), pointer.matrixTransform(chart.getScreenCTM().inverse()).x);
    },
    describe: describePoints,
  },
  ".texts": {
    rows: (texts) => [...texts.querySelectorAll(".tokens")].map((text) => [...text.children]),
    under: (texts, event) => event.target.closest(".tokens span"),
    describe: (token) => ({
      marked: [token],
      lines: [[token.firstChild?.textContent ?? ""], [valueOf(token)]],
    }),
  },
};

function hideTip() {
  for (const element of shown?.marked ?? []) element.classList.remove("current");
  tip.replaceChildren();
  shown = null;
}

// Below the item, or for a chart below all of it, unless there is room only above.
function placeTip() {
  if (!shown) return;
  const item = shown.item.getBoundingClientRect();
  if (item.bottom < 0 || item.top > innerHeight) return hideTip();
  const clear = shown.figure.matches("svg") ? shown.figure.getBoundingClientRect() : item;
  const { width, height } = tip.getBoundingClientRect();
  const room = document.documentElement.clientWidth - width - 8;
  const fitsBelow = clear.bottom + height + 12 < innerHeight;
  tip.style.left = `${Math.max(8, Math.min(item.left + (item.width - width) / 2, room))}px`;
  tip.style.top = `${fitsBelow ? clear.bottom + 6 : Math.max(4, clear.top - height - 6)}px`;
}

function showTip(figure, kind, item) {
  if (item && item === shown?.item) return;
  hideTip();
  if (!item) return;
  const { marked, lines } = kind.describe(item, figure);
  for (const element of marked) element.classList.add("current");
  for (const line of lines) tip.appendChild(document.createElement("div")).append(...line);
  shown = { figure, item, marked };
  placeTip();
}

// Returns the item to which a key moves, or nothing for a key that does not move.
function moved(rows, item, key) {
  const row = rows.findIndex((items) => items.includes(item));
  const column = rows[row]?.indexOf(item) ?? 0;
  const [down, right] = {
    ArrowLeft: [0, -1], ArrowRight: [0, 1], Home: [0, -Infinity], End: [0, Infinity],
    ...(rows.length > 1 && { ArrowUp: [-1, 0], ArrowDown: [1, 0] }),
  }[key] ?? [];
  if (down === undefined) return null;
  if (row < 0) return rows[0][0];
  const within = (items, place) => items[Math.max(0, Math.min(place, items.length - 1))];
  return within(within(rows, row + down), column + right);
}

function addValues(figure, kind) {
  let latest = null;
  const goTo = (item) => {
    latest = item;
    item?.scrollIntoView({ block: "nearest", inline: "nearest" });
    showTip(figure, kind, item);
  };
  figure.addEventListener("pointermove", (event) => showTip(figure, kind, kind.under(figure, event)));
  figure.addEventListener("click", (event) => {
    latest = kind.under(figure, event);
    showTip(figure, kind, latest);
  });
  figure.addEventListener("pointerleave", (event) => event.pointerType === "touch" || hideTip());
  figure.addEventListener("blur", hideTip);
  figure.addEventListener("focus", () => {
    if (figure.matches(":focus-visible")) goTo(kind.rows(figure)[0][0]);
  });
  figure.addEventListener("keydown", (event) => {
    const item = event.altKey || event.metaKey ? null : moved(kind.rows(figure), latest, event.key);
    if (!item) return;
    event.preventDefault();
    goTo(item);
  });
}

for (const [selector, kind] of Object.entries(KINDS)) {
  for (const figure of document.querySelectorAll(selector)) addValues(figure, kind);
}
addEventListener("scroll", placeTip, true);
addEventListener("pointerdown", (event) => shown?.figure.contains(event.target) || hideTip());
addEventListener("keydown", (event) => event.key === "Escape" && hideTip());
addEventListener("beforeprint", hideTip);
