// Finds the notes that have every word of a query. `search.py` writes the files that this reads.
import { load } from "./common.js";

const WEIGHTS = { t: 16, a: 8, g: 6, p: 3, m: 2 }; // title, aliases, tags, path, front matter
const MAX_WORDS = 8;
const MAX_EXPANSIONS = 32; // each can cost a request
const FILTER = /(?<=^|\s)(tag|type|path):(?:"([^"]*)"|(\S+))/g;

const fold = (text) => text.normalize("NFC").toLowerCase();

export async function search(query) {
  const { content, docs } = await load("index/docs.json");
  const filters = [...fold(query).matchAll(FILTER)];
  const words = (fold(query).replace(FILTER, " ").match(/[\p{L}\p{N}]+/gu) ?? []).slice(0, MAX_WORDS);
  const tests = await Promise.all(filters.map(([, name, quoted, bare]) => filter(name, quoted ?? bare)));
  const inText = await Promise.all(words.map((word) => textTest(word, content)));

  const found = [];
  for (const doc of words.length || tests.length ? docs : []) {
    const scores = words.map((word, index) => fieldScore(doc, word) + (inText[index](doc) ? 1 : 0));
    if (!scores.every(Boolean) || !tests.every((test) => test(doc))) continue;
    const exact = doc.f.t === words.join(" ") ? WEIGHTS.t : 0;
    found.push({ doc, score: scores.reduce((sum, score) => sum + score, exact) });
  }
  found.sort((a, b) => b.score - a.score);
  return { docs: found.map(({ doc }) => doc), words, searchedText: content !== "none" };
}

function fieldScore(doc, word) {
  let score = 0;
  for (const field in WEIGHTS) if (doc.f[field].includes(word)) score += WEIGHTS[field];
  return score;
}

async function filter(name, value) {
  if (name === "tag") return (doc) => doc.f.g.split("\n").includes(value.replace(/^#/, ""));
  if (name === "path") {
    const folder = value.replace(/\/?$/, "/");
    return (doc) => [doc.s, ...doc.f.p.split("\n")].some((path) => `${path}/`.startsWith(folder));
  }
  const { entries } = await load("catalog.json");
  return (doc) => fold(entries[doc.i].type ?? "note") === value;
}

async function textTest(word, content) {
  if (content !== "shards") return (doc) => doc.x?.includes(word);
  const { terms } = await load("index/terms.json");
  const likeliest = terms
    .filter((term) => term.includes(word))
    .sort((a, b) => b.startsWith(word) - a.startsWith(word) || a.length - b.length)
    .slice(0, MAX_EXPANSIONS);
  const numbers = new Set((await Promise.all(likeliest.map(postings))).flat());
  return (doc) => numbers.has(doc.i);
}

async function postings(term) {
  let hash = 0x811c9dc5;
  for (let unit = 0; unit < term.length; unit++) hash = Math.imul(hash ^ term.charCodeAt(unit), 0x01000193);
  const shard = await load(`index/c/${(hash >>> 24).toString(16).padStart(2, "0")}.json`);
  return shard.postings[term];
}
