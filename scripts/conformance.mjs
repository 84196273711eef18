// The part of scripts/conformance that starts the servers and the proxy, and runs the scenarios.
//
//     node scripts/conformance.mjs JOBS CONFORMANCE

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer, request } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";

const [jobs, suite] = process.argv.slice(2);
const folder = mkdtempSync(join(tmpdir(), "leasehold-conformance-"));
const servers = [];
process.on("exit", () => {
  servers.forEach((server) => server.kill("SIGKILL"));
  rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
});

const conformance = (...args) => promisify(execFile)(suite, args, { cwd: folder, timeout: 120_000 });

/** Starts a server on a database, and gives its URL. */
async function serve(database) {
  const args = ["--db", join(folder, database), "--http", "127.0.0.1:0"];
  // One scenario makes a task panic, and printing a backtrace can take seconds.
  const server = spawn(jobs, args, { env: { ...process.env, RUST_BACKTRACE: "0" } });
  servers.push(server);
  const [line] = await once(createInterface(server.stderr), "line");
  const url = line.match(/^jobs: listening on (.*)$/)?.[1];
  if (!url) throw new Error(line);
  return url;
}

/** Starts a proxy that sends each request to the next of `urls`, and gives its URL. */
async function alternate(urls) {
  let requests = 0;
  const proxy = createServer((incoming, outgoing) => {
    const { method, headers } = incoming;
    const forwarded = request(urls[requests++ % urls.length], { method, headers }, (response) => {
      response.pipe(outgoing.writeHead(response.statusCode, response.headers));
    });
    incoming.pipe(forwarded.on("error", () => outgoing.destroy()));
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  return `http://127.0.0.1:${proxy.address().port}/mcp`;
}

/** Runs the scenarios in turn, so that the proxy alternates within each. Gives whether all passed. */
async function check(name, url, scenarios) {
  let isPassing = true;
  for (const scenario of scenarios) {
    try {
      const { stdout } = await conformance("server", "--url", url, "--scenario", scenario);
      console.log(`${name}, ${scenario}: ${stdout.match(/Passed: .*/)[0]}`);
    } catch (error) {
      console.log(`${name}, ${scenario}: FAILED\n${error.stdout ?? ""}${error}`);
      isPassing = false;
    }
  }
  return isPassing;
}

const scenarios = new Set((await conformance("list")).stdout.match(/(?<=- )tasks-[a-z-]+/g));
if (scenarios.size === 0) throw new Error("the suite lists no tasks scenarios");
const [single, ...replicas] = await Promise.all(["one.db", "two.db", "two.db"].map(serve));
const passed = await Promise.all([
  check("one server", single, scenarios),
  check("two servers", await alternate(replicas), scenarios),
]);
process.exit(passed.every(Boolean) ? 0 : 1);
