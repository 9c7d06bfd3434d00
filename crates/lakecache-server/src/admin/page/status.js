
// Asks the node for its status each second, and shows it.

const find = (selector) => document.querySelector(selector);
const PREFIX_ROWS = 10;
const BYPASSES = {
  BypassDisabled: "Bypass: cache turned off",
  BypassExcluded: "Bypass: excluded path",
  BypassUnversioned: "Bypass: no ETag",
  BypassEncrypted: "Bypass: customer’s key",
  DataCacheSkipReadCounter: "Bypass: disk too busy",
  DataCacheSkipWriteCounter: "Fills dropped",
  OriginRetries: "Origin retries",
  StaleReads: "Served stale",
};
const FAULTS = {
  DataCacheWriteFailCounter: "Fills failed",
  DiskReadFailures: "Disk reads failed",
  ChecksumFailures: "Checksum failures",
};

let span = 120;
let latest;
let timer;
let request;

// What happened each second between one sample and the next.
function ratesOf(history) {
  return history.slice(1).map((sample, index) => {
    const rate = (name) => (sample[name] - history[index][name]) / (sample.at - history[index].at);
    const [memory, disk, peer, origin] = ["memory_bytes", "disk_bytes", "peer_bytes", "remote_bytes"].map(rate);
    const total = memory + disk + peer + origin;
    const [at, requests] = [sample.at - history.at(-1).at, rate("origin_requests")];
    return { at, memory, disk, peer, origin, total, requests, hitRatio: ratio(total - origin, total) };
  });
}

function showFigures(stats, now) {
  const figure = (id, value, note) => {
    show(find(`#${id} strong`), value);
    show(find(`#${id} p`), note);
  };
  const hits = stats.DataCacheReadBytes + stats.DataCacheReadPeerBytes;
  figure("hit-ratio", percent(ratio(hits, stats.BytesRead)), "of the bytes served since the start");
  figure("served", bytes(stats.BytesRead), `${bytes(now?.total ?? 0)}/s now`);
  figure("saved", bytes(Math.max(stats.BytesRead - stats.OriginBytes, 0)), `after fetching ${bytes(stats.OriginBytes)}`);
  figure("requests", count(stats.OriginRequests), `${count(now?.requests ?? 0)} a second now`);
}

function showTiers({ stats, disks }) {
  const row = (kind, name, colour, used, quota, ...notes) => {
    const size = html("span", "quiet", quota ? `${bytes(used)} of ${bytes(quota)}` : "no quota");
    return html("div", kind, name, size, meter(ratio(used, quota), colour), html("small", "quiet", ...notes));
  };
  const tier = (name, colour, key) => {
    const served = `${bytes(stats[`DataCacheRead${key}Bytes`])} served`;
    return row("tier", html("b", "", name), colour, stats[`${key}UsedBytes`], stats[`${key}QuotaBytes`], served);
  };
  const directory = (disk) => {
    const health = html("b", disk.healthy ? "good" : "bad", disk.healthy ? "healthy" : "taken out");
    const load = `${count(disk.queue)} queued · ${Number((1000 * disk.latency_seconds).toFixed(1))} ms`;
    const note = ` · ${count(disk.blocks)} blocks · ${bytes(disk.pinned_bytes)} pinned · ${load}`;
    return row("tier directory", html("span", "name", disk.path), "disk", disk.used_bytes, disk.quota_bytes, health, note);
  };
  show(find("#tiers .body"), tier("Memory", "memory", "Mem"), tier("Disk", "disk", "Disk"), ...disks.map(directory));
}

function showAdvice({ advice, stats }) {
  const capacity = Math.max(stats.DiskQuotaBytes, stats.MemQuotaBytes);
  drawCurve(find("#curve"), advice, capacity);
  const sizes = ` The working set is ${bytes(advice.working_set_bytes)}, and this cache holds ${bytes(capacity)}.`;
  const verdicts = {
    not_enough_reads: "Not enough reads yet.",
    too_small: `This cache is too small: ${bytes(advice.enough_bytes)} would do.`,
    large_enough: `More than ${bytes(advice.enough_bytes)} does not help.`,
  };
  const verdict = html("b", "", verdicts[advice.verdict]);
  show(find("#curve .body"), ...(advice.curve.length ? [verdict, sizes] : []));
}

function showPrefixes(prefixes) {
  const row = ({ prefix, share, bytes, hit_bytes }) => {
    const numbers = [share, ratio(hit_bytes, bytes)].map((value) => html("td", "number", percent(value)));
    return html("tr", "", html("td", "name", prefix), html("td", "", meter(share, "disk")), ...numbers);
  };
  const none = Object.assign(html("td", "quiet", "No recent reads"), { colSpan: 4 });
  show(find("#prefixes tbody"), ...(prefixes.length ? prefixes.slice(0, PREFIX_ROWS).map(row) : [html("tr", "", none)]));
}

function showMembers(members) {
  const row = ({ id, address, weight, is_self, draining, avoided }) => {
    const [tone, state] = avoided ? ["bad", "not answering"] : draining ? ["quiet", "draining"] : ["good", "serving"];
    const cells = [["", is_self ? `${id} (this one)` : `${id}`], ["", address], ["number", count(weight)], [`number ${tone}`, state]];
    return html("tr", "", ...cells.map(([style, text]) => html("td", style, text)));
  };
  find("#members").hidden = !members.length;
  show(find("#members tbody"), ...members.map(row));
}

function showEvents(stats) {
  const row = (label, value, tone) => html("div", "", html("dt", "", label), html("dd", tone, value));
  const rows = (labels, tone) =>
    Object.entries(labels).map(([name, label]) => row(label, count(stats[name]), stats[name] ? tone : "quiet"));
  const prefetched = row("Prefetched", bytes(stats.PrefetchBytes));
  const used = row("Prefetched, then read", percent(ratio(stats.PrefetchUsedBytes, stats.PrefetchBytes)));
  show(find("#events dl"), prefetched, used, ...rows(BYPASSES, ""), ...rows(FAULTS, "bad"));
}

function render() {
  if (!latest) return;
  const rates = ratesOf(latest.history);
  show(find("#about"), `${location.host} · version ${latest.version} · up ${duration(latest.uptime_seconds)}`);
  showFigures(latest.stats, rates.at(-1));
  drawThroughput(find("#throughput"), rates, span);
  drawHitRatio(find("#hits"), rates, span);
  showTiers(latest);
  showAdvice(latest);
  showPrefixes(latest.prefixes);
  showMembers(latest.members);
  showEvents(latest.stats);
}

function setState(words, tone) {
  find("#state").className = `badge ${tone}`;
  show(find("#state"), words);
}

function setSignedIn(signedIn) {
  find("#sign-in").hidden = signedIn;
  find("main").hidden = find("nav").hidden = !signedIn;
}

function askForToken(wasWrong) {
  setSignedIn(false);
  setState("Token needed", "quiet");
  show(find("#token-note"), wasWrong ? "That is not this node’s token." : "This node has LAKECACHE_ADMIN_TOKEN set.");
  find("#token").select();
}

async function refresh() {
  clearTimeout(timer);
  request?.abort();
  const mine = (request = new AbortController());
  const token = sessionStorage.getItem("token");
  try {
    const reply = await fetch(`api/status?seconds=${span}`, {
      headers: token ? { Authorization: `Bearer ${token}` } : {},
      signal: AbortSignal.any([mine.signal, AbortSignal.timeout(10000)]),
    });
    if (reply.status === 401) return askForToken(Boolean(token));
    latest = await reply.json();
  } catch {
    if (mine.signal.aborted) return;
    setState("Not answering", "bad");
    find("main").className = "stale";
    timer = setTimeout(refresh, 2000);
    return;
  }
  timer = setTimeout(refresh, 1000);
  if (!latest.ready) setState("Loading the disk index", "quiet");
  else if (latest.disks.some((disk) => !disk.healthy)) setState("A disk is out", "bad");
  else setState("Serving", "good");
  find("main").className = "";
  setSignedIn(true);
  render();
}

find("#sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", find("#token").value.trim());
  refresh();
});
for (const button of document.querySelectorAll("nav button")) {
  button.addEventListener("click", () => {
    span = Number(button.dataset.seconds);
    for (const other of button.parentNode.children) other.setAttribute("aria-pressed", other === button);
    refresh();
  });
}
for (const chart of document.querySelectorAll(".chart")) trackPointer(chart, render);
addEventListener("resize", render);
refresh();
