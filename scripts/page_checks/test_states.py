"""Whatever is wrong, the page and `lakecache stats` name the state, the last error and what to do."""

import json
import re
import urllib.error

from page_checks.visit import MIB, Check, command, get, percent, read, size
from rig import servers

TOKEN = "page-token"


class States(Check):
    def assert_state(self, node: servers.Node, state: str, *words: str) -> None:
        visit = self.visit(node)
        visit.reads("#state", state)
        summary = command(node, "stats")
        self.assertTrue(summary.startswith(f"State {state}\n"), summary)
        for text in words:
            visit.shows("#problems", text)
            self.assertIn(text, summary)
        visit.fits_a_phone()

    def test_a_wrong_secret_for_the_origin(self) -> None:
        minio = self.enterContext(servers.Minio(self.folder / "minio"))
        variables = {"AWS_SECRET_ACCESS_KEY": "wrong"}
        node = self.enterContext(servers.Node(minio.url, self.folder / "cache", variables=variables))
        self.assertRaises(urllib.error.HTTPError, read, node, "a")
        state = "Origin refuses the node's credentials"
        self.assert_state(node, state, "SignatureDoesNotMatch", "Check the node's AWS credentials")

    def test_an_origin_that_stops_and_comes_back(self) -> None:
        node = self.start(origin_max_retries="0")
        self.origin.stop()
        self.assertRaises(urllib.error.HTTPError, read, node, "a")
        self.assert_state(node, "Origin unreachable", self.origin.url, "refused", "Check the origin's URL")
        self.assertIn(b'lakecache_problems{severity="error"} 1\n', servers.fetch(f"{node.admin_url}/metrics"))
        self.origin.start()
        read(node, "a")
        self.assert_state(node, "Requests failed", "In the last minute, 1 of")

    def test_a_mount_that_fails(self) -> None:
        node = self.start(flags=["--mount", f"web={self.origin.url}/lake"], origin_max_retries="0")
        self.origin.stop()
        for _ in range(2):
            self.assertRaises(urllib.error.HTTPError, get, f"{node.url}/web/a")
        self.assert_state(node, "Requests failed", "In the last minute, 2 of", "mounts")

    def test_tiers_that_are_off(self) -> None:
        node = self.start(block_cache_enable="false")
        visit = self.visit(node)
        visit.reads("#tiers .tier > span", re.compile("of 256 MiB"), "off")
        visit.reads("#state", "Serving")
        node.set("disable_storage_page_cache", "true")
        visit.reads("#tiers .tier > span", "off", "off")
        self.assert_state(node, "Not caching", "Both tiers are off")
        self.assertIn("\nMemory off\nDisk off\n", command(node, "stats"))

    def test_a_node_that_stops_and_comes_back(self) -> None:
        node = self.start(shutdown_delay_seconds="3600")
        visit = self.visit(node)
        visit.reads("#state", "Serving")
        node.process.terminate()
        visit.reads("#state", "Stopping")
        node.stop()
        visit.reads("#state", "Not answering")
        visit.shows("#problems", "Check that the node runs")
        node.start()
        node.set("shutdown_delay_seconds", "0")
        visit.reads("#state", "Serving")
        visit.reads(".problem")

    def test_a_cluster_that_is_cold_then_warm_then_drains_and_loses_a_node(self) -> None:
        keys = [f"t/{index}" for index in range(16)]
        for key in keys:
            self.put(key, MIB)
        addresses = [f"127.0.0.1:{servers.free_port()}" for _ in range(2)]
        settings = {"cluster_seeds": ",".join(addresses), "cluster_timeout_seconds": "60"}
        first, second = (
            self.start(str(index), cluster_listen=address, **settings)
            for index, address in enumerate(addresses)
        )
        visits = [self.visit(first), self.visit(second)]
        for visit in visits:
            visit.reads("#members td.number", "100", "serving", "100", "serving")

        served = sum(read(first, key) for key in keys)
        cold = self.origin.traffic()[1]
        self.assertGreaterEqual(cold, served)
        visits[0].shows("#hit-ratio p", size(served))
        visits[0].reads("#hit-ratio strong, #served strong", "0%", "0 B")
        visits[0].reads("#prefixes td.number", "100%", "0%")
        self.assertIn("Hit ratio 0.0% of 16.00 MiB read", command(first, "stats"))

        hits = sum(read(second, key) for key in keys)
        missed = read(second, "a", 0, 4 * MIB)
        self.assertIn(self.origin.traffic()[1] - cold, range(missed, 2 * missed + 1))
        visits[1].reads("#hit-ratio strong, #served strong", percent(hits, hits + missed), size(hits))
        visits[1].fits_a_phone()

        command(first, "drain")
        self.assert_state(first, "Draining", "Stop it once")
        visits[1].shows("#members", "draining")
        # No read meets the dead node, so only gossip can tell.
        second.process.kill()
        visits[0].reads(f'#members tr:has(.name:text-is("{addresses[1]}")) .bad', "not answering")
        self.assert_state(first, "A peer is not answering", addresses[1], "Start it again")

    def test_a_node_that_finds_no_peer_does_not_count_itself_as_lost(self) -> None:
        node = self.start(cluster_listen=f"127.0.0.1:{servers.free_port()}")
        members = json.loads(servers.fetch(f"{node.admin_url}/api/status"))["members"]
        self.assertEqual([member["lost"] for member in members], [False])

    def test_the_token(self) -> None:
        node = servers.Node(
            self.origin.url, self.folder / "cache", variables={"LAKECACHE_ADMIN_TOKEN": TOKEN}
        )
        visit = self.visit(self.enterContext(node))
        for token, selector, text in [("wrong", "#sign-in", "That is not"), (TOKEN, "#state", "Serving")]:
            visit.page.get_by_label("Admin token").fill(token)
            self.assertTrue(visit.page.locator("main").is_hidden())
            visit.page.keyboard.press("Enter")
            visit.shows(selector, text)
        visit.page.reload()
        visit.shows("#tiers", "healthy")
        visit.shows("#space", "Nothing is cached")
        self.assertFalse(any(TOKEN in address for address in visit.addresses))
