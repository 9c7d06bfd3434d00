
// Asks the node for its status each second, and shows it.

const NOT_ANSWERING = {
  severity: "error",
  state: "Not answering",
  detail: "This page cannot reach the node, so any figures below are old.",
  advice: "Check that the node runs, and look at the end of its log.",
};

let span = 120;
let latest;
let timer;
let request;
let isMeasuringSpace = false;

// What happened each second between one sample and the next. Times are seconds before the last sample.
function ratesOf(history) {
  return history.slice(1).map((sample, index) => {
    const before = history[index];
    const rate = (name) => (sample[name] - before[name]) / (sample.at - before.at);
    const [memory, disk, peer, origin] = ["memory_bytes", "disk_bytes", "peer_bytes", "remote_bytes"].map(rate);
    const total = memory + disk + peer + origin;
    return {
      from: before.at - history.at(-1).at,
      at: sample.at - history.at(-1).at,
      memory,
      disk,
      peer,
      origin,
      total,
      fetched: rate("origin_bytes"),
      requests: rate("origin_requests"),
      hitRatio: ratio(total - origin, total),
    };
  });
}

function render() {
  if (!latest) return;
  const rates = ratesOf(latest.history);
  const shownSpan = fitSpan(span, latest.uptime_seconds);
  show(find("#about"), `${location.host} · version ${latest.version} · up ${duration(latest.uptime_seconds)}`);
  showFigures(latest, ratesOf(latest.last_second).at(-1));
  drawThroughput(find("#throughput"), rates, shownSpan);
  drawHitRatio(find("#hits"), rates, shownSpan);
  showTiers(latest);
  showAdvice(latest);
  showPrefixes(latest.prefixes);
  showCalls(latest.traffic.endpoint);
  showClients(latest.traffic.endpoint?.clients ?? []);
  showMembers(latest.members);
  showEvents(latest);
}

function setSignedIn(signedIn) {
  find("#sign-in").hidden = signedIn;
  find("main").hidden = find("nav").hidden = !signedIn;
}

function askForToken(wasWrong) {
  setSignedIn(false);
  setState("Token needed", "quiet");
  show(find("#problems"));
  show(find("#token-note"), wasWrong ? "That is not this node’s token." : "This node has LAKECACHE_ADMIN_TOKEN set.");
  find("#token").select();
}

function ask(path, signal) {
  const token = sessionStorage.getItem("token");
  return fetch(path, { headers: token ? { Authorization: `Bearer ${token}` } : {}, signal });
}

// It can take seconds on a large node, so the rest of the page does not wait for it.
async function refreshSpace() {
  if (isMeasuringSpace) return;
  isMeasuringSpace = true;
  try {
    showSpace(await (await ask("api/space", AbortSignal.timeout(60000))).json());
  } catch {
    showRows("#space", [], "The node did not answer");
  }
  isMeasuringSpace = false;
}

async function refresh() {
  clearTimeout(timer);
  request?.abort();
  const mine = (request = new AbortController());
  try {
    const reply = await ask(`api/status?seconds=${span}`, AbortSignal.any([mine.signal, AbortSignal.timeout(10000)]));
    if (reply.status === 401) return askForToken(Boolean(sessionStorage.getItem("token")));
    latest = await reply.json();
  } catch {
    if (mine.signal.aborted) return;
    showHealth({ state: NOT_ANSWERING.state, problems: [NOT_ANSWERING] });
    find("main").className = "stale";
    timer = setTimeout(refresh, 2000);
    return;
  }
  timer = setTimeout(refresh, 1000);
  showHealth(latest.health);
  find("main").className = "";
  setSignedIn(true);
  render();
  refreshSpace();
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
