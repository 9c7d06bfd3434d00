
// Fills each card from the node's status.

const TABLE_ROWS = 8;
const BYPASSES = {
  disabled: "cache turned off",
  excluded: "excluded path",
  unversioned: "no ETag",
  encrypted: "customer’s key",
  requested: "header or parameter",
  changing: "object kept changing",
  refused: "origin had refused",
  io_adaptor: "disk too busy",
};
const EVENTS = {
  DataCacheSkipWriteCounter: "Fills dropped",
  OriginRetries: "Origin retries",
  StaleReads: "Served stale",
};
const FAULTS = {
  DataCacheWriteFailCounter: "Fills failed",
  DiskReadFailures: "Disk reads failed",
  ChecksumFailures: "Checksum failures",
};
const TONES = { error: "bad", warning: "warn", notice: "quiet" };

const sum = (rows, value) => rows.reduce((total, row) => total + value(row), 0);
const numberCell = (text, style = "") => html("td", `number ${style}`, text);
const countCell = (amount, tone) => numberCell(count(amount), amount ? tone : "quiet");

function showRows(card, rows, whenEmpty) {
  const none = html("tr", "", Object.assign(html("td", "quiet", whenEmpty), { colSpan: 5 }));
  show(find(`${card} tbody`), ...(rows.length ? rows.map((cells) => html("tr", "", ...cells)) : [none]));
}

function setState(words, tone) {
  find("#state").className = `badge ${tone}`;
  show(find("#state"), words);
}

function showHealth({ state, problems }) {
  setState(state, problems.length ? TONES[problems[0].severity] : "good");
  const banner = ({ severity, state, detail, advice }) =>
    html("div", `problem ${TONES[severity]}`, html("b", "", state), html("p", "", detail), html("p", "", advice));
  show(find("#problems"), ...problems.map(banner));
}

function showFigures({ stats, traffic }, now) {
  const figure = (id, value, note) => {
    show(find(`#${id} strong`), value);
    show(find(`#${id} p`), note);
  };
  const hits = stats.DataCacheReadBytes + stats.DataCacheReadPeerBytes;
  const bypasses = sum(traffic.bypasses, (bypass) => bypass.count);
  const bypassed = bypasses ? ` · ${counted(bypasses, "read")} bypassed it` : "";
  figure("hit-ratio", percent(ratio(hits, stats.BytesRead)), `of ${bytes(stats.BytesRead)} served since the start`);
  figure("served", bytes(hits), `${bytes(now ? now.total - now.origin : 0)}/s now${bypassed}`);
  figure("fetched", bytes(stats.OriginBytes), `${bytes(now?.fetched ?? 0)}/s now, with prefetch and warms`);
  figure("requests", count(stats.OriginRequests), `${count(now?.requests ?? 0)} a second now`);
}

function showTiers({ stats, disks }) {
  const row = (kind, name, colour, used, quota, ...notes) => {
    const size = html("span", "quiet", `${bytes(used)} of ${bytes(quota)}`);
    return html("div", kind, name, size, meter(ratio(used, quota), colour), html("small", "quiet", ...notes));
  };
  const tier = (name, colour, key, isOn) => {
    const title = html("b", "", name);
    if (!isOn) return html("div", "tier", title, html("span", "quiet", "off"));
    const served = `${bytes(stats[`DataCacheRead${key}Bytes`])} served`;
    return row("tier", title, colour, stats[`${key}UsedBytes`], stats[`${key}QuotaBytes`], served);
  };
  const directory = (disk) => {
    const health = html("b", disk.healthy ? "good" : "bad", disk.healthy ? "healthy" : "taken out");
    const load = `${count(disk.queue)} queued · ${Number((1000 * disk.latency_seconds).toFixed(1))} ms`;
    const note = ` · ${counted(disk.blocks, "block")} · ${bytes(disk.pinned_bytes)} pinned · ${load}`;
    return row("tier directory", html("span", "name", disk.path), "disk", disk.used_bytes, disk.quota_bytes, health, note);
  };
  const tiers = [tier("Memory", "memory", "Mem", stats.MemQuotaBytes > 0), tier("Disk", "disk", "Disk", disks.length > 0)];
  show(find("#tiers .body"), ...tiers, ...disks.map(directory));
}

// The advice is for the disk tier, if there is one.
function showAdvice({ advice, stats, disks }) {
  const capacity = disks.length ? stats.DiskQuotaBytes : stats.MemQuotaBytes;
  drawCurve(find("#curve"), advice, capacity);
  const sizes = `The working set is ${bytes(advice.working_set_bytes)}, and this cache holds ${bytes(capacity)}.`;
  const [tone, verdict, reason] = {
    not_enough_reads: ["", "Not enough reads yet.", "Too little has been read twice since the node started."],
    too_small: ["warn", `This cache is too small: ${bytes(advice.enough_bytes)} would do.`, sizes],
    large_enough: ["", `More than ${bytes(advice.enough_bytes)} does not help.`, sizes],
  }[advice.verdict];
  show(find("#curve .body"), html("b", tone, verdict), ` ${reason}`);
}

function showSpace({ prefixes, others, disk_quota_bytes }) {
  const cells = (name, { disk_bytes, memory_bytes, quota_bytes }) => {
    const share = ratio(disk_bytes, disk_quota_bytes);
    const quota = quota_bytes == null ? [] : [html("small", "quiet", `quota ${bytes(quota_bytes)}`)];
    const numbers = [percent(share), bytes(disk_bytes)].map((text) => numberCell(text));
    const title = html("td", "", name, ...quota);
    return [title, html("td", "wide", meter(share, "disk")), ...numbers, numberCell(bytes(memory_bytes))];
  };
  const rows = prefixes.slice(0, TABLE_ROWS).map((row) => cells(html("span", "name", row.prefix), row));
  const rest = [...prefixes.slice(TABLE_ROWS), ...(others ? [others] : [])];
  if (rest.length) {
    const total = { disk_bytes: sum(rest, (row) => row.disk_bytes), memory_bytes: sum(rest, (row) => row.memory_bytes) };
    rows.push(cells(html("span", "quiet", "All others"), total));
  }
  showRows("#space", rows, "Nothing is cached");
}

function showPrefixes(prefixes) {
  const cells = ({ prefix, share, bytes, hit_bytes }) => {
    const numbers = [share, ratio(hit_bytes, bytes)].map((value) => numberCell(percent(value)));
    return [html("td", "name", prefix), html("td", "wide", meter(share, "memory")), ...numbers];
  };
  showRows("#prefixes", prefixes.slice(0, TABLE_ROWS).map(cells), "No recent reads");
}

// A status of 0 is a request whose client left before the reply.
function showCalls(endpoint) {
  find("#calls").hidden = !endpoint;
  if (!endpoint) return;
  const cells = (call) => {
    const between = (low, high) =>
      sum(endpoint.requests, (row) => (row.call === call && row.status >= low && row.status < high ? row.count : 0));
    const counts = [countCell(between(100, 400), ""), countCell(between(400, 500), ""), countCell(between(500, 1000), "bad")];
    return [html("td", "", call), ...counts];
  };
  showRows("#calls", [...new Set(endpoint.requests.map((row) => row.call))].map(cells), "No requests yet");
  const strangers = `${counted(endpoint.unauthenticated_requests, "request")} not authenticated`;
  show(find("#calls .legend"), `${counted(endpoint.open_connections, "connection")} open · ${strangers}`);
}

function showClients(clients) {
  const cells = ({ name, requests, denied, sent_bytes }) => [
    html("td", "name", name),
    countCell(requests, ""),
    countCell(denied, "warn"),
    numberCell(bytes(sent_bytes)),
  ];
  const busiest = clients.toSorted((first, second) => second.sent_bytes - first.sent_bytes).slice(0, TABLE_ROWS);
  find("#clients").hidden = !clients.length;
  showRows("#clients", busiest.map(cells), "");
}

function showMembers(members) {
  const cells = ({ id, address, weight, is_self, draining, avoided, lost }) => {
    const [tone, state] = lost || avoided ? ["bad", "not answering"] : draining ? ["quiet", "draining"] : ["good", "serving"];
    const node = html("td", "", html("span", "name", address), html("small", "quiet", is_self ? `${id}, this node` : `${id}`));
    return [node, numberCell(count(weight)), numberCell(state, tone)];
  };
  find("#members").hidden = !members.length;
  showRows("#members", members.map(cells), "");
}

function showEvents({ stats, traffic }) {
  const row = (label, value, tone) => html("div", "", html("dt", "", label), html("dd", tone, value));
  const counters = (labels, tone) =>
    Object.entries(labels).map(([name, label]) => row(label, count(stats[name]), stats[name] ? tone : "quiet"));
  const bypass = (reason, amount) => row(`Bypass: ${reason}`, count(amount), "warn");
  // A header or parameter that the node knows by name stands in for the reason "requested".
  const causes = (traffic.endpoint?.bypass_causes ?? []).filter(({ cause }) => cause);
  const named = causes.toSorted((first, second) => second.count - first.count).slice(0, TABLE_ROWS);
  const bypasses = named.map(({ cause, count }) => bypass(cause, count));
  for (const { reason, count } of traffic.bypasses) {
    const unnamed = reason === "requested" ? count - sum(named, (cause) => cause.count) : count;
    if (unnamed > 0) bypasses.push(bypass(BYPASSES[reason] ?? reason, unnamed));
  }
  show(
    find("#events dl"),
    row("Prefetched", bytes(stats.PrefetchBytes)),
    row("Prefetched, then read", percent(ratio(stats.PrefetchUsedBytes, stats.PrefetchBytes))),
    ...(bypasses.length ? bypasses : [row("Bypasses", "0", "quiet")]),
    ...counters(EVENTS, ""),
    ...counters(FAULTS, "bad"),
  );
}
