// Node's hook. It opens the connections of `fetch`, undici, `http` and `https` as tunnels through
// relay's proxy. Other sockets, such as a database's, stay as they are.
"use strict";

const channels = require("diagnostics_channel");
const fs = require("fs");
const http = require("http");
const net = require("net");
const path = require("path");
const { Duplex } = require("stream");
const tls = require("tls");

const HOST = "127.0.0.1";
const netConnect = net.connect;
const tlsConnect = tls.connect;
const trustedAtStart = process.env.NODE_EXTRA_CA_CERTS;

// Whether the connection that is about to be opened is an HTTP client's.
let isForHttp = false;

/** A connection to a server by way of the proxy. It looks like a socket to its client. */
class Tunnel extends Duplex {
  constructor({ host, port, login, proxyPort }) {
    super({ allowHalfOpen: false });
    this.connecting = true;
    this.remoteAddress = host;
    this.remotePort = port;
    const program = [process.argv0, process.argv[1]].filter(Boolean).map((each) => path.basename(each));
    const name = Buffer.from(`${program.join(" ")} (pid ${process.pid})`).toString("hex");
    const target = `${net.isIPv6(host) ? `[${host}]` : host}:${port}`;
    this.socket = netConnect({ host: HOST, port: proxyPort, noDelay: true });
    this.socket.write(`CONNECT ${target} HTTP/1.1\r\nProxy-Authorization: ${login}\r\nRelay-Process: ${name}\r\n\r\n`);
    this.socket.on("data", (data) => this.receive(data));
    this.socket.on("end", () => (this.connecting ? this.refuse("relay has ended") : this.push(null)));
    this.socket.on("error", (error) => this.destroy(error));
    this.socket.on("timeout", () => this.emit("timeout"));
  }

  receive(data) {
    if (!this.connecting) {
      if (!this.push(data)) this.socket.pause();
    } else if (data.toString().startsWith("HTTP/1.1 200")) {
      this.connecting = false;
      this.emit("connect");
    } else {
      this.refuse(data.toString().split("\r\n\r\n").pop().trim());
    }
  }

  refuse(cause) {
    const details = { code: "ECONNREFUSED", syscall: "connect", address: this.remoteAddress, port: this.remotePort };
    this.destroy(Object.assign(new Error(`connect ECONNREFUSED: ${cause}`), details));
  }

  whenConnected(action) {
    if (this.connecting) this.once("connect", action);
    else action();
  }

  _read() {
    this.socket.resume();
  }

  _write(data, encoding, done) {
    this.whenConnected(() => this.socket.write(data, encoding, done));
  }

  _final(done) {
    this.whenConnected(() => this.socket.end(() => done()));
  }

  _destroy(error, done) {
    this.socket.destroy();
    done(error);
  }

  destroySoon() {
    this.end(() => this.destroy());
  }

  setTimeout(milliseconds, listener) {
    this.timeout = milliseconds;
    this.socket.setTimeout(milliseconds);
    if (listener) this[milliseconds ? "once" : "off"]("timeout", listener);
    return this;
  }

  address() {
    return this.socket.address();
  }
}

/** Have `outer` pass these calls to `inner`. Without `unref`, an idle connection keeps Node running. */
function forwardCalls(outer, inner) {
  for (const method of ["ref", "unref", "setKeepAlive", "setNoDelay"]) {
    outer[method] = (...values) => {
      inner[method](...values);
      return outer;
    };
  }
  return outer;
}

/** Return a tunnel for these options of a connection, unless it is to be left alone. */
function tunnelFor(options) {
  const [login, ...ports] = (process.env.RELAY_HOOK ?? "").split(",");
  // A `lookup` of the program's own may lead a name anywhere.
  const isWanted = isForHttp && login && options?.port && !(options.path || options.socket || options.lookup);
  isForHttp = false;
  if (!isWanted) return null;
  const host = options.host || "localhost";
  const port = Number(options.port);
  if ([HOST, "localhost"].includes(host) && ports.includes(String(port))) return null;
  const tunnel = new Tunnel({ host, port, login, proxyPort: Number(ports[ports.length - 1]) });
  return forwardCalls(tunnel, tunnel.socket);
}

function connect(...values) {
  const [options, listener] = values;
  const tunnel = tunnelFor(options);
  if (!tunnel) return netConnect(...values);
  if (options.timeout) tunnel.setTimeout(options.timeout);
  return listener ? tunnel.once("connect", listener) : tunnel;
}

function connectSecurely(...values) {
  const [options, listener] = values;
  const tunnel = tunnelFor(options);
  if (!tunnel) return tlsConnect(...values);
  const secured = tlsConnect({ ...options, ca: options.ca ?? lateAuthorities(), socket: tunnel }, listener);
  if (options.timeout) secured.setTimeout(options.timeout);
  return forwardCalls(secured, tunnel.socket);
}

/** Node reads NODE_EXTRA_CA_CERTS only when it starts, and a test runner sets it later. */
function lateAuthorities() {
  const file = process.env.NODE_EXTRA_CA_CERTS;
  return file && file !== trustedAtStart ? [...tls.rootCertificates, fs.readFileSync(file)] : undefined;
}

const { createConnection, createSocket } = http.Agent.prototype;
if (createConnection === netConnect) http.Agent.prototype.createConnection = connect;
net.connect = net.createConnection = connect;
tls.connect = connectSecurely;

http.Agent.prototype.createSocket = function (...values) {
  isForHttp = true;
  try {
    return createSocket.apply(this, values);
  } finally {
    isForHttp = false;
  }
};

// Exported, since a channel that nothing holds is collected.
exports.channel = channels.channel("undici:client:beforeConnect");
exports.channel.subscribe(() => {
  isForHttp = true;
  queueMicrotask(() => (isForHttp = false));
});
