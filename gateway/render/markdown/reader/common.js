// Loading the site's JSON files, always from one version of it, and building elements.

// The site's root is found from this script's address, so one artifact works under any prefix.
const root = new URL("../..", import.meta.url);
const ATTEMPTS = 3;

const encoded = (slug) => slug.split("/").map(encodeURIComponent).join("/");

export const pageUrl = (slug) => new URL(slug ? `n/${encoded(slug)}/` : "./", root).href;

async function get(path, cache = "default") {
  const response = await fetch(new URL(path, root), { cache });
  if (!response.ok) throw new Error(`${path}: ${response.status}`);
  return response;
}

let checksums; // The promised checksum of each index file, in the version that is being read.
let notes = new Map();
const files = new Map(); // Parsed files by path and checksum, so unchanged ones outlive a version.

// Asks which version is live. A tab can stay open while the site is published again.
export function checkVersion() {
  checksums = get("reader/checksums.json", "no-cache").then((response) => response.json());
  checksums.catch(() => {}); // Whoever awaits it reports the failure.
  notes = new Map();
}

// Runs `work` with a function that loads a file. If the site changes meanwhile, it starts again.
export async function withOneVersion(work, signal) {
  if (!checksums) checkVersion();
  for (let attempt = 1; ; attempt++) {
    try {
      const version = (await checksums).files;
      return await work((path) => load(path, version[path], attempt > 1));
    } catch (error) {
      if (attempt === ATTEMPTS || signal?.aborted) throw error;
      checkVersion();
    }
  }
}

function load(path, checksum, bypassCache) {
  return remembered(files, `${path}?v=${checksum}`, async (address) => {
    const bytes = new Uint8Array(await (await get(address, bypassCache ? "reload" : "default")).arrayBuffer());
    if (crc32(bytes) !== checksum) throw new Error(`${path} is from another version`);
    return JSON.parse(new TextDecoder().decode(bytes));
  });
}

export function loadNote(slug) {
  const path = slug ? `n/${encoded(slug)}.json` : "index.json";
  return remembered(notes, path, async () => (await get(path, "no-cache")).json());
}

function remembered(promises, key, start) {
  if (!promises.has(key)) {
    promises.set(key, start(key));
    promises.get(key).catch(() => promises.delete(key));
  }
  return promises.get(key);
}

// Browsers offer their own hashes only on https, and a site may be served without it.
const CRC_TABLE = Int32Array.from({ length: 256 }, (_, entry) => {
  for (let bit = 0; bit < 8; bit++) entry = entry & 1 ? (entry >>> 1) ^ 0xedb88320 : entry >>> 1;
  return entry;
});

function crc32(bytes) {
  let crc = -1;
  for (let at = 0; at < bytes.length; at++) crc = CRC_TABLE[(crc ^ bytes[at]) & 0xff] ^ (crc >>> 8);
  return ~crc >>> 0;
}

// Strings become text nodes, so nothing from a note is ever parsed as markup.
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}
