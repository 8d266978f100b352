// The link graph on a canvas. The layout uses no randomness, so every visitor sees the same map.
import { pageUrl, withOneVersion } from "./common.js";

const MAX_NODES = 400; // The layout compares every pair, and more would be unreadable anyway.
const SPACING = 60;
const STEPS = 200;

// Resolves to a caption once the graph is drawn.
export async function showGraph(figure) {
  const [{ entries }, { edges }] = await withOneVersion((load) => Promise.all([load("catalog.json"), load("graph.json")]));
  const all = entries.map(({ s, t }) => ({ slug: s, title: t, near: new Set() }));
  const links = edges.map(({ s, t, k }) => ({ from: all[s], to: all[t], dashed: k === "relation" }));
  for (const { from, to } of links) {
    from.near.add(to);
    to.near.add(from);
  }
  const slug = new URLSearchParams(location.hash.slice(1)).get("n");
  const focus = all.find((node) => node.slug === slug);
  const busiest = all.toSorted((a, b) => b.near.size - a.near.size);
  const nodes = [...new Set([...(focus ? [focus, ...focus.near] : []), ...busiest])].slice(0, MAX_NODES);
  const shown = new Set(nodes);
  const shownLinks = links.filter(({ from, to }) => shown.has(from) && shown.has(to));
  const extent = nodes.length < all.length ? ` ${nodes.length} notes are drawn.` : "";
  layOut(nodes, shownLinks);
  present(figure, nodes, shownLinks, focus);
  return `Drag to move. Choose a note to open it. Dashed lines are relations.${extent}`;
}

// Fruchterman and Reingold: nodes repel, links pull, and the steps shrink.
function layOut(nodes, links) {
  nodes.forEach((node, index) => {
    const distance = SPACING * Math.sqrt(index);
    const angle = index * 2.39996; // The golden angle spreads them evenly.
    Object.assign(node, { x: distance * Math.cos(angle), y: distance * Math.sin(angle), dx: 0, dy: 0 });
  });
  const push = (a, b, strength) => {
    const x = a.x - b.x, y = a.y - b.y;
    const force = strength(Math.sqrt(x * x + y * y) || 1);
    a.dx += x * force; a.dy += y * force;
    b.dx -= x * force; b.dy -= y * force;
  };
  const repel = (distance) => (SPACING / distance) ** 2;
  const attract = (distance) => -distance / SPACING / 3;
  for (let step = STEPS; step > 0; step--) {
    for (let a = 0; a < nodes.length; a++) for (let b = 0; b < a; b++) push(nodes[a], nodes[b], repel);
    for (const { from, to } of links) push(from, to, attract);
    for (const node of nodes) {
      const dx = node.dx - node.x / 2, dy = node.dy - node.y; // Gravity keeps unlinked notes in view.
      const scale = Math.min(1, (SPACING * step) / STEPS / (Math.hypot(dx, dy) || 1));
      node.x += dx * scale; node.y += dy * scale;
      node.dx = node.dy = 0;
    }
  }
}

function present(figure, nodes, links, focus) {
  const canvas = figure.querySelector("canvas");
  const pen = canvas.getContext("2d");
  const view = { x: 0, y: 0, scaleX: 1, scaleY: 1 };
  const at = (node) => [view.x + node.x * view.scaleX, view.y + node.y * view.scaleY];
  const radius = (node) => Math.min(11, 3 + Math.sqrt(node.near.size) * (nodes.length > 80 ? 0.5 : 1.6));
  let lit = focus;
  let labels = [];
  const pointers = new Map(); // The last position of each finger or mouse button that is down.
  let travelled = 0;

  function fit() {
    const { clientWidth: width, clientHeight: height } = canvas;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const along = (values, room, margin) => {
      const low = Math.min(...values), high = Math.max(...values);
      const scale = Math.min(5, (room - 2 * margin) / (high - low || 1));
      return [(room - (low + high) * scale) / 2, scale];
    };
    [view.x, view.scaleX] = along(nodes.map((node) => node.x), width, 60);
    [view.y, view.scaleY] = along(nodes.map((node) => node.y), height, 44);
    draw();
  }

  function draw() {
    const style = getComputedStyle(canvas);
    const [accent, soft, ink, card] = ["accent", "soft", "ink", "card"].map((name) => style.getPropertyValue(`--${name}`));
    const isLit = (node) => !lit || node === lit || lit.near.has(node);
    pen.reset();
    pen.scale(devicePixelRatio, devicePixelRatio);
    for (const { from, to, dashed } of links) {
      const touched = from === lit || to === lit;
      pen.globalAlpha = touched ? 0.8 : links.length > 200 ? 0.12 : 0.3;
      pen.strokeStyle = touched ? accent : soft;
      pen.setLineDash(dashed ? [4, 4] : []);
      pen.beginPath();
      pen.moveTo(...at(from));
      pen.lineTo(...at(to));
      pen.stroke();
    }
    pen.setLineDash([]);
    pen.globalAlpha = 1;
    for (const node of nodes) {
      pen.fillStyle = isLit(node) ? accent : soft;
      pen.beginPath();
      pen.arc(...at(node), radius(node) + (node === lit ? 3 : 0), 0, 2 * Math.PI);
      pen.fill();
    }
    // A label is left out where it would crowd a more important one. Pointing moves none of them.
    Object.assign(pen, { font: `12px ${style.fontFamily}`, textAlign: "center", lineWidth: 4, lineJoin: "round", strokeStyle: card });
    const write = (text, x, y) => (pen.strokeText(text, x, y), pen.fillText(text, x, y));
    const gap = nodes.length > 80 ? 30 : 16;
    labels = [];
    for (const node of nodes) {
      const text = node.title.length > 32 ? `${node.title.slice(0, 31)}…` : node.title;
      const x = at(node)[0], y = at(node)[1] + radius(node) + 16, half = (pen.measureText(text).width + gap) / 2;
      if (labels.some((other) => Math.abs(other.x - x) < other.half + half && Math.abs(other.y - y) < gap)) continue;
      labels.push({ node, x, y, half });
      pen.fillStyle = isLit(node) ? ink : soft;
      write(text, x, y);
    }
    Object.assign(pen, { font: `600 14px ${style.fontFamily}`, textAlign: "left", fillStyle: accent });
    if (lit) write(lit.title, 16, 24); // Its dot may have no label.
  }

  function zoom(factor, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
    view.x = x + (view.x - x) * factor;
    view.y = y + (view.y - y) * factor;
    view.scaleX *= factor;
    view.scaleY *= factor;
    draw();
  }

  function nodeUnder({ offsetX, offsetY }) {
    const distance = (node) => Math.hypot(at(node)[0] - offsetX, at(node)[1] - offsetY);
    const nearest = nodes.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    const label = labels.find(({ x, y, half }) => Math.abs(offsetX - x) < half - 4 && Math.abs(offsetY - y + 4) < 8);
    return label?.node ?? (distance(nearest) < 22 ? nearest : undefined); // Names are drawn over dots.
  }

  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, { x: event.offsetX, y: event.offsetY });
    travelled = pointers.size > 1 ? Infinity : 0; // A pinch never ends in a tap.
  };
  canvas.onpointermove = (event) => {
    const before = pointers.get(event.pointerId), now = { x: event.offsetX, y: event.offsetY };
    if (before) {
      const other = [...pointers.values()].find((pointer) => pointer !== before);
      pointers.set(event.pointerId, now);
      travelled += Math.hypot(now.x - before.x, now.y - before.y);
      if (other) {
        const span = ({ x, y }) => Math.hypot(x - other.x, y - other.y) || 1;
        return zoom(span(now) / span(before), other.x, other.y);
      }
      view.x += now.x - before.x;
      view.y += now.y - before.y;
    } else {
      const node = nodeUnder(event);
      canvas.style.cursor = node ? "pointer" : "";
      lit = node ?? focus;
    }
    draw();
  };
  canvas.onpointerup = (event) => {
    const node = pointers.delete(event.pointerId) && travelled < 5 && event.button === 0 && nodeUnder(event);
    if (node) location.href = pageUrl(node.slug);
  };
  canvas.onpointercancel = (event) => pointers.delete(event.pointerId);
  canvas.onwheel = (event) => {
    if (!event.ctrlKey) return; // A plain wheel scrolls the page, and a trackpad's pinch sets ctrlKey.
    event.preventDefault();
    zoom(Math.exp(-event.deltaY / 200), event.offsetX, event.offsetY);
  };
  for (const button of figure.querySelectorAll("[data-zoom]")) button.onclick = () => zoom(Number(button.dataset.zoom));
  matchMedia("(prefers-color-scheme: dark)").onchange = draw;
  new ResizeObserver(fit).observe(canvas);
}
