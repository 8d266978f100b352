// Drives `sitegate emulate` as a test suite in another language would, and prints what it saw.
import { createHmac } from "node:crypto";

const [url, secret] = [process.env.OBJECTS_URL, process.env.OBJECT_PROXY_SECRET];

async function control(method, route, body) {
  const headers = { authorization: `Bearer ${secret}` };
  const reply = await fetch(`${url}/_emulator/${route}`, { method, headers, body: JSON.stringify(body) });
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

function signed(method, key, max = "") {
  const exp = Math.floor(Date.now() / 1000) + 60;
  const sig = createHmac("sha256", secret).update([method, key, exp, max].join("\n")).digest("hex");
  return `${url}/o/${encodeURIComponent(key)}?${new URLSearchParams({ exp, max, sig })}`;
}

await control("POST", "faults", { method: "PUT", key: "q/*", mode: "lost_reply", skip: 1 });
await control("POST", "faults", { method: "DELETE", key: "*", mode: "busy" });
const put = (body) =>
  fetch(signed("PUT", "q/a", 3), { method: "PUT", body }).then((reply) => reply.status, () => "cut");
const writes = [await put("one"), await put("two")];

const read = signed("GET", "q/a");
const stored = await (await fetch(read)).text();
await control("POST", "clock", { advance: 61 });
const later = await (await fetch(read)).json();

const { requests } = await control("GET", "requests");
const { unfired } = await control("POST", "reset");
const afterReset = (await fetch(read)).status;
console.log(JSON.stringify({ writes, stored, later, requests, unfired, afterReset }));
