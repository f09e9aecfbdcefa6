// Runs Perfetto's trace processor as a web worker would. Requests come on stdin, and replies go to stdout.
const fs = require("fs"), path = require("path"), vm = require("vm");

const file = (name) => fs.readFileSync(path.join(process.argv[2], path.basename(name)));
class XMLHttpRequest {
  open(_method, url) { this.url = url; }
  send() { this.status = 200; this.response = new Uint8Array(file(this.url)).buffer; }
}
const quiet = { log() {}, info() {}, debug() {}, warn() {}, error() {} };
const worker = {
  XMLHttpRequest, TextDecoder, TextEncoder, URL, crypto, performance, setTimeout, clearTimeout, console: quiet,
  location: { href: "file:///engine_bundle.js" }, importScripts() {}, WorkerGlobalScope: class {},
};
worker.self = worker;
vm.runInNewContext(file("engine_bundle.js").toString(), worker);

const port = { postMessage: (reply) => process.stdout.write(Buffer.from(reply)) };
worker.onmessage({ data: port });
worker.requests = fs.readFileSync(0);
setTimeout(() => port.onmessage({ data: vm.runInContext("new Uint8Array(requests)", worker) })); // once it has started
