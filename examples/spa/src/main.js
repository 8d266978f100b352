import "./style.css";

async function headingOf(path) {
  if (path === "/chart") return (await import("./chart.js")).heading;
  if (path.startsWith("/ports/")) return `Tides at ${path.slice("/ports/".length)}`;
  return path === "/" ? "Tides" : "No such page";
}

async function show() {
  document.querySelector("h1").textContent = await headingOf(location.pathname);
}

document.querySelector("nav").addEventListener("click", (event) => {
  if (!event.target.href) return;
  event.preventDefault();
  history.pushState(null, "", event.target.href);
  show();
});
addEventListener("popstate", show);
show();
