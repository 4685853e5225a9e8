// Opens what is folded away while the page prints, for browsers whose style sheets cannot.
let openedToPrint = [];
addEventListener("beforeprint", () => {
  openedToPrint = document.querySelectorAll("details:not([open])");
  for (const details of openedToPrint) details.open = true;
});
addEventListener("afterprint", () => {
  for (const details of openedToPrint) details.open = false;
});
