// Reads [{file, requests}] as JSON, and writes what Netlify's matcher says to each request.
import { readFileSync } from "node:fs";
import { parseAllRedirects } from "@netlify/redirect-parser";
import redirector from "netlify-redirector";

const answers = [];
for (const { file, requests } of JSON.parse(readFileSync(0, "utf8"))) {
  const { redirects, errors } = await parseAllRedirects({ redirectsFiles: [file], minimal: false });
  if (errors.length) throw errors[0];
  // The matcher knows these two fields by older names than the parser's.
  const rules = redirects.map(({ from, query, ...rule }) => ({ ...rule, origin: from, params: query }));
  const matcher = await redirector.parseJSON(JSON.stringify(rules), {});
  const answer = ({ host, path, query, language }) => {
    const getHeader = (name) => (name.toLowerCase() === "x-language" ? language : "");
    const match = matcher.match({ scheme: "https", host, path, query, getHeader, getCookie: () => "" });
    return match?.to ? [match.status, match.to, match.force] : null;
  };
  answers.push(requests.map(answer));
}
process.stdout.write(JSON.stringify(answers));
