"""Each figure on the page, derived from what the client read and what the origin sent."""

import json
import re
import urllib.error
from contextlib import suppress
from itertools import pairwise
from typing import Any

from page_checks.visit import BLOCK, KIB, MIB, Check, Visit, command, get, parse_size, percent, read, size
from rig import servers

MARKUP = "<img src onerror=\"document.title='changed'\"><b>&amp;"
MARKUP_FOLDER = "<b>'bold'<script>&amp;\"  é"


class Figures(Check):
    def test_totals_tiers_and_prefixes(self) -> None:
        self.put(f"{MARKUP_FOLDER}/file", MIB)
        node = self.start(MARKUP)
        visit = self.visit(node)
        visit.reads("#state", "Serving")
        visit.reads("#prefixes td, #space td", "Nothing is cached", "No recent reads")

        marked = sum(read(node, f"{MARKUP_FOLDER}/file") for _ in range(4))
        from_memory = marked - self.origin.traffic()[1]
        plain = read(node, "a", 0, 2 * MIB)
        node.set("disable_storage_page_cache", "true")
        node.set("disable_storage_page_cache", "false")
        from_disk = read(node, "a")
        plain += from_disk
        get(f"{node.url}/lake?list-type=2")
        with self.assertRaises(urllib.error.HTTPError):
            read(node, "missing")
        requests, fetched = self.origin.traffic()
        served = marked + plain
        hits = served - fetched

        visit.reads("#hit-ratio strong", percent(hits, served))
        visit.shows("#hit-ratio p", f"of {size(served)} served")
        visit.reads("#served strong", size(hits))
        visit.reads("#fetched strong", size(fetched))
        visit.reads("#requests strong", str(requests))
        visit.reads(".tier:not(.directory) small", f"{size(from_memory)} served", f"{size(from_disk)} served")
        visit.shows(".directory", f"healthy · {fetched // BLOCK} blocks · 0 B pinned · 0 queued")
        visit.reads("#calls td", "GetObject", "6", "1", "0", re.compile("ListObjects"), "1", "0", "0")
        visit.reads(
            "#prefixes .number:is(td)",
            *[percent(marked, served), percent(from_memory, marked)],
            *[percent(plain, served), percent(from_disk, plain)],
        )
        memory, disk = visit.page.locator(".tier:not(.directory) > span").all_inner_texts()
        for tier, held, quota in [(memory, from_disk, "256 MiB"), (disk, fetched, "4 GiB")]:
            used, shown_quota = tier.split(" of ")
            self.assertEqual(shown_quota, quota)
            self.assertTrue(held <= parse_size(used) <= 1.1 * held, tier)

        summary = command(node, "stats")
        self.assertIn(f"Hit ratio {100 * hits / served:.1f}% of {served / MIB:.2f} MiB read\n", summary)
        self.assertIn(f"Fetched {fetched / MIB:.2f} MiB from the origin, in {requests} requests\n", summary)

        self.assertEqual(visit.page.locator("#prefixes .name").first.text_content(), f"lake/{MARKUP_FOLDER}/")
        self.assertEqual(visit.page.locator("#tiers .name").text_content(), str(self.folder / MARKUP))
        self.assertEqual((visit.page.locator(".name *").count(), visit.page.title()), (0, "lakecache"))
        visit.fits_a_phone()

    def test_a_warm_adds_to_what_was_fetched_and_shows_in_the_space(self) -> None:
        for day in range(7):
            self.put(f"orders/day={day}/0", 8 * MIB)
        node = self.start(datacache_disk_size="64M", prefix_quotas="lake/logs/ = 4M")
        hits = sum(read(node, "a") for _ in range(3)) - self.origin.traffic()[1]
        before = self.origin.traffic()[1]
        command(node, "warm", "s3://lake/orders/")
        command(node, "warm", "s3://lake/orders/day=0/", "--pin", "1h")
        self.assert_no_hedge_was_possible()
        fetched = self.origin.traffic()[1]

        visit = self.visit(node)
        visit.reads("#served strong", size(hits))
        visit.reads("#fetched strong", size(fetched))
        visit.reads("#space .name", "lake/orders/", "lake/", "lake/logs/")
        visit.reads("#space small", "quota 4 MiB")
        orders, other = (row.locator(".number") for row in visit.page.locator("#space tbody tr").all()[:2])
        share, on_disk, _ = orders.all_inner_texts()
        self.assertAlmostEqual(parse_size(on_disk) / (fetched - before), 1, delta=0.02)
        self.assertAlmostEqual(float(share[:-1]), 100 * (fetched - before) / (64 * MIB), delta=1.5)
        self.assertEqual(other.all_inner_texts()[2], size(before))
        visit.shows(".directory", re.compile(r" 8(\.\d+)? MiB pinned"))
        self.assertRegex(command(node, "space"), r"\ns3://lake/orders/ 7 56\.\d\d MiB 8[78]\.\d% ")
        self.assertRegex(command(node, "stats"), r"\nLargest s3://lake/orders/ 56\.\d\d MiB")
        visit.fits_a_phone()

    def test_prefetched_then_read(self) -> None:
        node = self.start(enable_prefetch="true")
        piece, on_demand, read_ahead = 100 * KIB, 0, 0
        for start in range(0, 84 * piece, piece):
            # The origin has sent the file up to here. What a read needs beyond it is fetched on demand.
            sent = self.origin.traffic()[1]
            end = start + read(node, "a", start, piece)
            node.flush()
            if end > sent:
                on_demand = -(-end // BLOCK) * BLOCK
                self.assertEqual(read_ahead, 0, "the prefetcher fell behind")
            read_ahead = max(0, end - on_demand)
        read(node, "a", 0, end)
        prefetched = self.origin.traffic()[1] - on_demand
        self.assertLess(read_ahead, prefetched)
        self.assert_no_hedge_was_possible()

        visit = self.visit(node)
        visit.event("Prefetched", size(prefetched))
        visit.event("Prefetched, then read", percent(read_ahead, prefetched))
        self.assertIn(f"of which {100 * read_ahead / prefetched:.1f}% was read", command(node, "stats"))

    def test_every_bypass_has_its_reason(self) -> None:
        self.put("small", KIB)
        self.put("logs/0", KIB)
        node = self.start(exclude_paths="lake/logs/")
        visit = self.visit(node)
        visit.event("Bypasses", "0")
        served = sum(get(f"{node.url}/lake/small?partNumber=1") for _ in range(3))
        served += sum(read(node, "logs/0", 0, KIB) for _ in range(2))
        served += get(f"{node.url}/lake/small", {"x-amz-server-side-encryption-customer-key": "key"})
        node.set("enable_scan_datacache", "false")
        served += read(node, "small", 0, KIB)
        requests, fetched = self.origin.traffic()
        self.assertEqual(fetched, served)

        reasons = {"partNumber": 3, "excluded path": 2, "customer\u2019s key": 1, "cache turned off": 1}
        for reason, count in reasons.items():
            visit.event(f"Bypass: {reason}", str(count))
        visit.shows("#served p", f"{requests} reads bypassed it")
        visit.reads("#hit-ratio strong, #fetched strong", "0%", size(fetched))
        self.assertIn("Bypassed 7 reads: 3 partNumber, 2 excluded, ", command(node, "stats"))

    def test_requester_pays_reads_are_cached(self) -> None:
        self.put("small", KIB)
        node = self.start()
        served = sum(get(f"{node.url}/lake/small", {"x-amz-request-payer": "requester"}) for _ in range(4))
        self.assertEqual(self.origin.traffic()[1], KIB)
        visit = self.visit(node)
        visit.reads("#hit-ratio strong", percent(served - KIB, served))
        visit.event("Bypasses", "0")

    def test_faults_retries_and_stale_reads(self) -> None:
        node = self.start(
            disable_storage_page_cache="true", serve_stale_seconds="3600", origin_max_retries="2"
        )
        read(node, "a", 0, 3 * BLOCK)
        for segment in (self.folder / "cache").glob("*.segment"):
            with segment.open("r+b") as file:
                file.write(b"x" * min(segment.stat().st_size, 4 * BLOCK))
        before = self.origin.traffic()[1]
        for block in range(3):
            read(node, "a", block * BLOCK, BLOCK)
        visit = self.visit(node)
        visit.event("Checksum failures", str((self.origin.traffic()[1] - before) // BLOCK))

        self.origin.stop()
        with suppress(urllib.error.HTTPError):
            read(node, "a", 8 * MIB)
        visit.event("Origin retries", "2")
        visit.reads("#calls td", "GetObject", "4", "0", "1")
        node.set("metadata_ttl_seconds", "0")
        for _ in range(2):
            read(node, "a", 0, BLOCK)
        visit.event("Served stale", "2")
        for label in ["Fills dropped", "Fills failed", "Disk reads failed"]:
            visit.event(label, "0")

    def test_clients(self) -> None:
        clients = self.folder / "clients"
        clients.write_text(
            "[reports]\naccess_key_id = key\nsecret_access_key = a-long-enough-secret\nread = lake/t/\n"
        )
        self.put("t/0", 3 * KIB)
        node = self.start(clients_path=str(clients))
        s3 = servers.s3_client(node.url, servers.Keys("key", "a-long-enough-secret"))
        received = sum(len(s3.get_object(Bucket="lake", Key="t/0")["Body"].read()) for _ in range(2))
        self.assertRaises(s3.exceptions.ClientError, s3.head_object, Bucket="lake", Key="a")
        for _ in range(4):
            self.assertRaises(urllib.error.HTTPError, read, node, "t/0")
        visit = self.visit(node)
        visit.reads("#clients td", "reports", "3", "1", size(received))
        s3.close()
        visit.reads("#calls .legend", "0 connections open · 4 requests not authenticated")
        visit.fits_a_phone()

        clients.write_text("[reports]\nnonsense\n")
        self.assertRaises(urllib.error.HTTPError, read, node, "t/0")
        visit.reads("#state", "Bad clients file")
        visit.shows("#problems", "line 2")


class Charts(Check):
    def test_a_young_node_shows_the_data_there_is_for_a_day(self) -> None:
        node = self.start()
        visit = self.visit(node)
        visit.page.get_by_role("button", name="1 day").click()
        served = sum(read(node, "a", 0, 4 * MIB) for _ in range(4))
        requests, fetched = self.origin.traffic()
        for _ in range(servers.PATIENCE_SECONDS):
            with visit.page.expect_response(re.compile("seconds=86400")) as reply:
                pass
            status = reply.value.json()
            if status["last_second"][0]["memory_bytes"] == served - fetched:
                break
        visit.reads("#served p", "0 B/s now")
        visit.reads("#requests p", "0 a second now")
        visit.shows("#throughput", "120 s")

        # From here on the page gets this one reply, whose last second spans all of the reads.
        history = status["history"]
        status["last_second"] = [history[0], history[-1]]
        visit.page.route("**/api/status*", lambda route: route.fulfill(body=json.dumps(status)))
        seconds = history[-1]["at"] - history[0]["at"]
        visit.reads("#served p", f"{size((served - fetched) / seconds)}/s now")
        visit.shows("#fetched p", f"{size(fetched / seconds)}/s now")
        visit.reads("#requests p", f"{int(requests / seconds + 0.5)} a second now")

        totals = {"memory": 0.0, "origin": 0.0, "hits": 0.0}
        for before, sample in pairwise(history):
            throughput = self.legend_at(visit, "#throughput", sample["at"] - history[-1]["at"])
            rates = {
                name: parse_size(re.findall(f"{name} (.*?)/s", throughput)[0])
                for name in ["memory", "origin"]
            }
            ratio = re.findall(r"([\d.]+)%", self.legend_at(visit, "#hits", sample["at"] - history[-1]["at"]))
            rates["hits"] = sum(rates.values()) * float(ratio[0]) / 100 if ratio else 0
            for name, rate in rates.items():
                totals[name] += rate * (sample["at"] - before["at"])
        for name, expected in {
            "memory": served - fetched,
            "origin": fetched,
            "hits": served - fetched,
        }.items():
            self.assertAlmostEqual(totals[name] / expected, 1, delta=0.01, msg=name)
        self.assertGreater(visit.page.locator("#throughput .area.memory").bounding_box()["height"], 10)

    @staticmethod
    def legend_at(visit: Visit, card: str, seconds_from_now: float) -> Any:
        chart = visit.page.locator(f"{card} .chart")
        left, right = (float(chart.locator(".grid").first.get_attribute(end)) for end in ["x1", "x2"])
        x = right + (right - left) * seconds_from_now / 120
        chart.hover(position={"x": x, "y": 50})
        is_marked = (
            "([card, x]) => Math.abs(document.querySelector(`${card} .mark`)?.x1.baseVal.value - x) < 1"
        )
        for _ in range(servers.PATIENCE_SECONDS * 10):
            if visit.page.evaluate(is_marked, [card, x]):
                break
            visit.page.wait_for_timeout(100)
        return visit.page.locator(f"{card} .legend").inner_text()


class Sizing(Check):
    def test_one_pass_after_a_restart_is_not_enough_for_advice(self) -> None:
        node = self.start()
        read(node, "a", 0, 32 * MIB)
        node.restart()
        before = self.origin.traffic()[1]
        read(node, "a", 0, 32 * MIB)
        self.assertEqual(self.origin.traffic()[1], before)
        visit = self.visit(node)
        visit.reads("#hit-ratio strong", "100%")
        visit.reads("#curve .body b", "Not enough reads yet.")

    def test_a_loop_that_does_not_fit_is_given_a_size_that_does(self) -> None:
        node = self.start(datacache_disk_size="16M", disable_storage_page_cache="true")
        for _ in range(4):
            read(node, "a", 0, 32 * MIB)
        self.assertGreater(self.origin.traffic()[1], 64 * MIB)
        visit = self.visit(node)
        visit.shows("#curve .body", "would do. The working set is 32 MiB, and this cache holds 16 MiB.")
        [enough] = re.findall("too small: (.*) would do", visit.page.locator("#curve .body").inner_text())
        self.assertLessEqual(parse_size(enough), 40 * MIB)

        node.set("datacache_disk_size", enough)
        visit.shows("#curve .body", f"More than {enough} does not help.")
        visit.page.locator("#curve .chart").hover(position={"x": 560, "y": 50})
        visit.shows("#curve .legend", f"{percent(3, 4)} at ")
        read(node, "a", 0, 32 * MIB)
        before = self.origin.traffic()[1]
        read(node, "a", 0, 32 * MIB)
        self.assertEqual(self.origin.traffic()[1], before)
