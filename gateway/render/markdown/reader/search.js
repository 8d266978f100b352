// Finds the notes that have every word of a query. `records.py` writes the files that this reads.
import { withOneVersion } from "./common.js";

// These are a match's worth in the title, the aliases, the tags, the path and the properties.
const WEIGHTS = { t: 16, a: 8, g: 6, p: 3, m: 2 };
const FILTER = /(?<=^|\s)(tag|type|path)s?:\s*(?:"([^"]*)"|(\S*))/g;
// This must stay the same as the pattern with which `records.py` splits a note into terms.
const WORD = /[^\x00-/:-@\[-`{-\xbf\u0964\u0965\u2000-\u200b\u200e-\u206f\u3000-\u3004\u3008-\u3020\u30fb\uff01-\uff0f\uff1a-\uff20]+[+#]*|\++/g;
// A word that is in very many terms waits for the next keystroke before their shards are fetched.
const MANY_TERMS = 64;
const PAUSE_MS = 300;
// Unicode does not take these letters apart into a plain one and an accent.
const PLAIN = { ß: "ss", æ: "ae", œ: "oe", þ: "th", ð: "d", đ: "d", ħ: "h", ı: "i", ł: "l", ŋ: "n", ø: "o", ŧ: "t", ə: "e", ς: "σ" };
const FOLDED = new RegExp(`[\u0300-\u036f${Object.keys(PLAIN).join("")}]`, "g");

// Drops the accents of Latin, Greek and Cyrillic. The marks of other scripts tell words apart.
function fold(text) {
  return text.normalize("NFKD").toLowerCase().replace(FOLDED, (letter) => PLAIN[letter] ?? "").normalize("NFC");
}

// The folded forms are kept with what they were made from.
const fieldsOf = (doc) =>
  (doc.folded ??= Object.fromEntries(Object.entries({ x: doc.x ?? "", ...doc.f }).map(([name, text]) => [name, fold(text)])));

export function search(query, signal) {
  query = query.normalize("NFC").toLowerCase();
  const filters = [...query.matchAll(FILTER)].filter(([, , quoted, bare]) => quoted || bare);
  const words = (query.replace(FILTER, " ").match(WORD) ?? []).map(fold).filter(Boolean);

  return withOneVersion(async (load) => {
    const { content, docs } = await load("index/docs.json");
    const tests = await Promise.all(filters.map(([, name, quoted, bare]) => filter(load, name, fold(quoted ?? bare))));
    const inText = await Promise.all(
      words.map((word) => (content === "shards" ? shardTest(load, word, signal) : (doc) => fieldsOf(doc).x.includes(word))),
    );
    const found = [];
    for (const doc of words.length || tests.length ? docs : []) {
      const scores = words.map((word, index) => fieldScore(doc, word) + (inText[index](doc) ? 1 : 0));
      if (!scores.every(Boolean) || !tests.every((test) => test(doc))) continue;
      const exact = fieldsOf(doc).t === words.join(" ") ? WEIGHTS.t : 0;
      found.push({ doc, score: scores.reduce((sum, score) => sum + score, exact) });
    }
    found.sort((a, b) => b.score - a.score);
    return { docs: found.map(({ doc }) => doc), words, filters, searchedText: content !== "none" };
  }, signal);
}

// The start and the end of each place where one of a search's words stands in `text`, in order.
export function locate(text, words) {
  const origins = []; // For each unit of the folded text, where its character starts in `text`.
  const haystack = text.replace(/./gsu, (character, offset) => {
    const piece = fold(character);
    origins.push(...Array(piece.length).fill(offset));
    return piece;
  });
  const places = [];
  for (const word of words) {
    for (let at = haystack.indexOf(word); at >= 0; at = haystack.indexOf(word, at + word.length)) {
      places.push([origins[at], origins[at + word.length] ?? text.length]);
    }
  }
  return places.sort(([a], [b]) => a - b);
}

function fieldScore(doc, word) {
  return Object.keys(WEIGHTS).reduce((score, field) => score + (fieldsOf(doc)[field].includes(word) ? WEIGHTS[field] : 0), 0);
}

async function filter(load, name, value) {
  if (name === "tag") {
    const branch = `${value.replace(/^#/, "")}/`; // `tag:food` also finds `#food/bread`.
    return (doc) => fieldsOf(doc).g.split("\n").some((tag) => `${tag}/`.startsWith(branch));
  }
  if (name === "path") {
    const folder = `/${value.replace(/^\/|\/$/g, "")}/`;
    return (doc) => [fold(doc.s), ...fieldsOf(doc).p.split("\n")].some((path) => `/${path}/`.includes(folder));
  }
  const { entries } = await load("catalog.json");
  return (doc) => fold(entries[doc.i].type ?? "note") === value;
}

async function shardTest(load, word, signal) {
  const { terms } = await load("index/terms.json");
  const forms = (terms.folded ??= terms.map(fold));
  const matching = terms.filter((_, index) => forms[index].includes(word));
  if (matching.length > MANY_TERMS) await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  signal?.throwIfAborted();
  const numbers = new Set();
  await Promise.all(
    [...Map.groupBy(matching, shardOf)].map(async ([shard, members]) => {
      const { postings } = await load(`index/c/${shard}.json`);
      for (const term of members) for (const number of postings[term]) numbers.add(number);
    }),
  );
  return (doc) => numbers.has(doc.i);
}

function shardOf(term) {
  let hash = 0x811c9dc5;
  for (let unit = 0; unit < term.length; unit++) hash = Math.imul(hash ^ term.charCodeAt(unit), 0x01000193);
  return (hash >>> 24).toString(16).padStart(2, "0");
}
