// The site's root is wherever this script came from, so one artifact works under any prefix.
const root = new URL("..", import.meta.url);
const loaded = new Map();

const encoded = (slug) => slug.split("/").map(encodeURIComponent).join("/");

export const pageUrl = (slug) => new URL(slug ? `n/${encoded(slug)}/` : "./", root).href;

export const loadNote = (slug) => load(slug ? `n/${encoded(slug)}.json` : "index.json");

export function load(path) {
  if (!loaded.has(path)) {
    const json = fetch(new URL(path, root)).then((response) => {
      if (!response.ok) throw new Error(`${path}: ${response.status}`);
      return response.json();
    });
    json.catch(() => loaded.delete(path));
    loaded.set(path, json);
  }
  return loaded.get(path);
}

// Strings become text nodes: nothing from a note is ever parsed as markup.
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}
