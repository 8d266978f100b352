// The search dialog, and the graph on its page. Everything else is plain HTML.
import { checkVersion, element, loadNote, pageUrl } from "./common.js";
import { locate, search } from "./search.js";

const PAGE_SIZE = 20;
const HINT = "Narrow a search with tag:, type: or path:";
const NOTHING = { docs: [], words: [], filters: [] };

const input = element("input", { placeholder: "Search the notes", ariaLabel: "Search", enterKeyHint: "go" });
const results = element("ul", {});
const status = element("p", { role: "status" }, HINT);
const more = element("button", { type: "button", hidden: true }, "Show more");
const footer = element("footer", {}, status, more);
const dialog = element("dialog", { className: "search", ariaLabel: "Search", lang: "en" }, input, results, footer);
document.body.append(dialog);

let latest = new AbortController(); // Each keystroke aborts the search before it.
let updated = Promise.resolve();

function open(query) {
  if (query) input.value = query;
  dialog.showModal();
  if (!query) input.select();
  checkVersion();
  update();
}

function update() {
  latest.abort();
  const { signal } = (latest = new AbortController());
  const query = input.value.trim();
  status.textContent = query ? "Searching…" : HINT;
  updated = (query ? search(query, signal) : Promise.resolve(NOTHING)).then(
    (answer) => signal.aborted || show(answer),
    () => signal.aborted || show(NOTHING, "The search index could not be loaded. Try again."),
  );
}

function show(answer, failure) {
  more.onclick = () => {
    const shown = results.children.length;
    results.append(...answer.docs.slice(shown, shown + PAGE_SIZE).map((doc) => result(doc, answer)));
    more.hidden = results.children.length === answer.docs.length;
    status.textContent = failure ?? tally(results.children.length, answer);
    if (shown) results.children[shown]?.firstChild.focus();
  };
  results.replaceChildren();
  more.onclick();
}

function tally(shown, { docs: { length: count }, words, filters }) {
  if (count > shown) return `The best ${shown} of ${count.toLocaleString("en")} notes`;
  if (count) return count > 1 ? `${count} notes` : "1 note";
  if (filters.length) return "No notes match. A filter takes a whole tag, type or folder.";
  return words.length ? "No notes match" : HINT;
}

function result(doc, { words, searchedText }) {
  const excerpt = element("span", {}, ...marked(doc.p, words));
  const unseen = words.find((word) => !locate(`${doc.t} ${doc.p}`, [word]).length);
  if (unseen && searchedText) {
    const quote = ({ text }) => {
      const [at] = locate(text, [unseen])[0] ?? [];
      if (at === undefined) return;
      const start = at < 60 ? 0 : Math.min(at, text.indexOf(" ", at - 60) + 1 || at);
      excerpt.replaceChildren(start ? "…" : "", ...marked(text.slice(start, at + 200), words));
    };
    loadNote(doc.s).then(quote, () => {}); // If that fails, the preview stays.
  }
  const title = element("b", {}, ...marked(doc.t, words));
  return element("li", { lang: document.documentElement.lang }, element("a", { href: pageUrl(doc.s) }, title, excerpt));
}

function marked(text, words) {
  const parts = [];
  let position = 0;
  for (const [start, end] of locate(text, words)) {
    if (start < position) continue;
    parts.push(text.slice(position, start), element("mark", {}, text.slice(start, end)));
    position = end;
  }
  return [...parts, text.slice(position)];
}

async function openFirstResult() {
  const { signal } = latest;
  await updated;
  if (!signal.aborted && dialog.open) results.querySelector("a")?.click();
}

input.addEventListener("input", update);
dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
dialog.addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  const stops = [input, ...results.querySelectorAll("a")];
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step) {
    event.preventDefault();
    stops.at((stops.indexOf(event.target) + step) % stops.length).focus();
  } else if (event.key === "Enter" && event.target === input) {
    openFirstResult();
  } else if (!/^(Enter|Tab|Shift|Control|Alt|Meta)$/.test(event.key) && event.target !== more) {
    input.focus(); // The key then goes to the query.
  }
});
document.addEventListener("keydown", (event) => {
  const shortcut = event.key === "/" || (event.key === "k" && (event.ctrlKey || event.metaKey));
  if (!shortcut || dialog.open || event.target.matches("input, textarea")) return;
  event.preventDefault();
  open("");
});
for (const tag of document.querySelectorAll(".prose span.tag")) {
  const button = element("button", { type: "button", className: "tag" }, tag.textContent);
  button.dataset.search = `tag:"${tag.textContent.slice(1)}" `;
  tag.replaceWith(button);
}
for (const button of document.querySelectorAll("[data-search]")) {
  button.hidden = button.disabled = false;
  button.addEventListener("click", () => open(button.dataset.search));
}

// Beside the text, a long tree scrolls by itself.
const current = document.querySelector(".tree .current");
const tree = document.querySelector(".tree");
if (current?.offsetTop > tree.clientHeight * 0.8) tree.scrollTop = current.offsetTop - tree.clientHeight / 2;

const figure = document.querySelector(".graph");
if (figure) {
  figure.querySelector("[role=status]").textContent = await import("./graph.js")
    .then(({ showGraph }) => showGraph(figure))
    .catch(() => "The graph could not be loaded. Reload the page to try again.");
}
