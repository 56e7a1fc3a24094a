// Keyboard shortcuts, and closing menus.

const shortcuts = document.querySelector("#shortcuts");
let previousKey = "";

/** @param {1 | -1} direction */
function moveToRow(direction) {
  const rows = [...document.querySelectorAll("tbody tr")];
  const current = rows.indexOf(document.activeElement.closest("tr"));
  rows[Math.max(0, current + direction)]?.querySelector("a, summary, button")?.focus();
}

function closeMenus(except) {
  for (const menu of document.querySelectorAll(".menu[open]")) {
    if (menu.contains(except)) continue;
    if (menu.contains(document.activeElement)) menu.querySelector("summary").focus();
    menu.open = false;
  }
}

const SHORTCUTS = {
  "/": () => document.querySelector("#find").focus(),
  "?": () => shortcuts.showModal(),
  j: () => moveToRow(1),
  k: () => moveToRow(-1),
  x: () => document.activeElement.closest("tr")?.querySelector(".pick input")?.click(),
};

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") closeMenus(null);
  const typing = event.target.matches("textarea, input:not([type=checkbox])");
  if (!shortcuts || shortcuts.open || typing || event.ctrlKey || event.metaKey || event.altKey)
    return;
  const section =
    previousKey === "g" && document.querySelector(`[data-key="${CSS.escape(event.key)}"]`);
  previousKey = event.key;
  const act = section ? () => section.click() : SHORTCUTS[event.key];
  if (!act) return;
  event.preventDefault();
  act();
});

document.addEventListener("click", ({ target }) => {
  closeMenus(target);
  if (target.closest("#help")) shortcuts.showModal();
});

// On a phone these scroll sideways, and the current item may be out of sight.
for (const bar of document.querySelectorAll(".tabs, .scroll:has(.graph)")) {
  const current = bar.querySelector("[aria-current]").getBoundingClientRect();
  bar.scrollLeft += current.left + (current.width - innerWidth) / 2;
}
