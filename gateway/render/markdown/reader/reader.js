// The search dialog, and the graph on its page. Everything else is plain HTML.
import { element, loadNote, pageUrl } from "./common.js";
import { search } from "./search.js";

const SHOWN = 20;
const HINT = "Narrow a search with tag:, type: or path:";

const input = element("input", { placeholder: "Search the notes", ariaLabel: "Search", enterKeyHint: "go" });
const results = element("ul", {});
const status = element("p", { role: "status" }, HINT);
const dialog = element("dialog", { className: "search", ariaLabel: "Search" }, input, results, status);
document.body.append(dialog);

function open(query) {
  if (query) input.value = query;
  dialog.showModal();
  if (!query) input.select();
  update();
}

async function update() {
  const query = input.value;
  const answer = query.trim() ? await search(query).catch(() => null) : { docs: [] };
  if (query !== input.value) return; // a later keystroke has its own answer coming
  const docs = answer?.docs ?? [];
  results.replaceChildren(...docs.slice(0, SHOWN).map((doc) => result(doc, answer)));
  if (!answer) status.textContent = "The search index could not be loaded. Try again.";
  else status.textContent = query.trim() ? tally(docs.length) : HINT;
}

function tally(count) {
  if (count > SHOWN) return `The best ${SHOWN} of ${count.toLocaleString("en")} notes`;
  return ["No notes match", "1 note"][count] ?? `${count} notes`;
}

function result(doc, { words, searchedText }) {
  const excerpt = element("span", {}, ...marked(doc.p, words));
  const unseen = words.find((word) => !`${doc.t} ${doc.p}`.toLowerCase().includes(word));
  if (unseen && searchedText) {
    const show = ({ text }) => {
      const at = text.toLowerCase().indexOf(unseen);
      if (at < 0) return;
      const start = at < 60 ? 0 : Math.min(at, text.indexOf(" ", at - 60) + 1 || at);
      excerpt.replaceChildren(start ? "…" : "", ...marked(text.slice(start, at + 200), words));
    };
    loadNote(doc.s).then(show, () => {}); // on failure the preview stays
  }
  const title = element("b", {}, ...marked(doc.t, words));
  return element("li", {}, element("a", { href: pageUrl(doc.s) }, title, excerpt));
}

function marked(text, words) {
  if (!words.length) return [text];
  // Words are letters and digits, so they need no escaping.
  const parts = text.split(new RegExp(`(${words.join("|")})`, "iu"));
  return parts.map((part, index) => (index % 2 ? element("mark", {}, part) : part));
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
    stops[1]?.click();
  }
});
document.addEventListener("keydown", (event) => {
  const shortcut = event.key === "/" || (event.key === "k" && (event.ctrlKey || event.metaKey));
  if (!shortcut || dialog.open || event.target.matches("input, textarea")) return;
  event.preventDefault();
  open("");
});
for (const button of document.querySelectorAll("[data-search]")) {
  button.hidden = button.disabled = false;
  button.addEventListener("click", () => open(button.dataset.search));
}

// Beside the text, a long tree scrolls by itself.
const current = document.querySelector(".tree .current");
const tree = document.querySelector(".tree");
if (current?.offsetTop > tree.clientHeight * 0.8) tree.scrollTop = current.offsetTop - tree.clientHeight / 2;

const figure = document.querySelector(".graph");
if (figure) import("./graph.js").then(({ showGraph }) => showGraph(figure));
