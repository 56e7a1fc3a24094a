// Runs before the first paint, so that a chosen theme does not flash the system's.
document.documentElement.dataset.theme = localStorage.getItem("wakeq.theme") ?? "";

document.addEventListener("click", (event) => {
  if (!event.target.closest("#theme")) return;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = (document.documentElement.dataset.theme || system) === "dark" ? "light" : "dark";
  // Choosing the system's theme goes back to following the system.
  document.documentElement.dataset.theme = other === system ? "" : other;
  localStorage.setItem("wakeq.theme", document.documentElement.dataset.theme);
});
