"use strict";
const byId = (id) => document.getElementById(id);
const cards = [...byId("gallery").children];
const orders = {
  index: () => 0,
  stability: (a, b) => b.stability - a.stability,
  label: (a, b) => !a.label - !b.label || a.label.localeCompare(b.label, undefined, { numeric: true }),
  kind: (a, b) => b.kind.localeCompare(a.kind),
};

function arrange() {
  const [sort, kind, label, least] = ["sort", "kind", "label", "stability"].map((id) => byId(id).value);
  for (const card of cards.slice().sort((a, b) => orders[sort](a.dataset, b.dataset))) {
    const own = card.dataset;
    card.hidden = Boolean(
      (kind && own.kind !== kind) || (label && own.label !== label) || (own.stability && +own.stability < +least),
    );
    byId("gallery").append(card);
  }
  byId("shown").textContent = `${cards.filter((card) => !card.hidden).length} of ${cards.length} shown`;
}

let viewer;
function explore(card) {
  viewer ??= JSON.parse(byId("viewer-data").textContent);
  const { settings, sprite, colours } = viewer.components[card.dataset.index];
  const dialog = byId("viewer");
  dialog.querySelector("strong").textContent = card.querySelector("h3").textContent;
  dialog.showModal();
  dialog.querySelector("iframe").srcdoc = viewer.page
    .replace("@SETTINGS@", () => JSON.stringify(settings))
    .replace("@SPRITE@", sprite)
    .replace("@COLOURS@", colours);
}

byId("controls").addEventListener("input", arrange);
byId("controls").addEventListener("submit", (event) => event.preventDefault());
byId("stability").disabled = !cards[0].dataset.stability;
for (const card of cards) card.querySelector("button")?.addEventListener("click", () => explore(card));
arrange();
