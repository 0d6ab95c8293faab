// The terminal is a real one, and loses and repeats nothing.

import assert from "node:assert/strict";
import { setTimeout as pause } from "node:timers/promises";
import { sandbox } from "./stage/manifests.js";
import {
  card,
  cluster,
  connection,
  isBarred,
  openTerminal,
  press,
  reload,
  runCommand,
  scenario,
  screen,
  sees,
  stands,
  visit,
} from "./stage/stage.js";

async function enter(page, name) {
  await cluster.apply(sandbox(name));
  await visit(page, `/machines/default/${name}`);
  await stands(page, "Running");
  await openTerminal(page);
}

async function eventually(isSo) {
  const deadline = Date.now() + 30_000;
  while (!(await isSo())) {
    assert.ok(Date.now() < deadline, `never true: ${isSo}`);
    await pause(100);
  }
}

async function execsIn(name) {
  const path = `/apis/hearth.dev/v1/namespaces/default/machines/${name}/guest/v1/exec`;
  const { execs } = JSON.parse(await cluster.kubectl(["get", "--raw", path]));
  return execs.filter((exec) => exec.tty);
}

const rowsOf = async (page) =>
  (await screen(page).locator("> div").allTextContents()).map((row) => row.trim());

/** In one step, since xterm.js replaces the spans of each row that it draws again. */
const colourOf = (page, text) =>
  screen(page).evaluate((rows, wanted) => {
    const span = [...rows.querySelectorAll("span")].find((one) => one.textContent.trim() === wanted);
    return getComputedStyle(span).color;
  }, text);

scenario(
  "xterm.js loads with the first terminal, and draws colours under the page's policy",
  async (page) => {
    const requests = [];
    page.on("request", (request) => requests.push(request.url()));
    await cluster.apply(sandbox("box"));
    await visit(page, "/machines/default/box?tab=terminal");
    await stands(page, "Running");
    assert.ok(!requests.some((url) => url.includes("xterm")));
    await openTerminal(page);
    await runCommand(page, String.raw`printf '\033[32mgreen\033[0m \033[38;2;1;2;3mexact\033[0m \303\251\n'`);
    await sees(screen(page), "green exact é");
    assert.equal(await colourOf(page, "green"), "rgb(82, 199, 139)");
    assert.equal(await colourOf(page, "exact"), "rgb(1, 2, 3)");
  },
);

scenario("it has the size of the window", async (page) => {
  for (const [width, height] of [
    [1000, 900],
    [1280, 720],
  ]) {
    const before = (await rowsOf(page)).length;
    await page.setViewportSize({ width, height });
    await eventually(async () => (await rowsOf(page)).length !== before);
    const rows = (await rowsOf(page)).length;
    await runCommand(page, `until stty size | grep '^${rows} '; do sleep 0.1; done`);
    await sees(screen(page), new RegExp(`^${rows}\\s\\d+\\s*$`));
  }
});

scenario("Ctrl-C stops a flood, and the page's own keys go to the shell", async (page) => {
  await sees(await runCommand(page, "yes flood$((1 + 1))"), "flood2");
  await page.keyboard.press("Control+c");
  await sees(await runCommand(page, "echo status $?"), "status 130");
  await page.keyboard.type("echo /t$((2 * 4)) rest");
  for (let left = 0; left < "rest".length; left++) await page.keyboard.press("ArrowLeft");
  await page.keyboard.press("Control+k");
  await page.keyboard.type("end\n");
  await sees(screen(page), /^\/t8\send\s*$/);

  await page.keyboard.press("Shift+Escape");
  await page.keyboard.press("[");
  await card(page, "Logs").waitFor();
  await page.keyboard.press("]");
  await sees(screen(page), "/t8 end");
  await page.keyboard.press("]");
  await card(page, "Files").waitFor();
  await page.keyboard.press("[");
});

scenario("a full-screen program takes the screen, and gives it back", async (page) => {
  await sees(await runCommand(page, "clear; echo before$((1 + 1)); busybox vi /note"), "/note 1/1");
  assert.ok(!(await rowsOf(page)).includes("before2"));
  await page.keyboard.type("iwritten in vi");
  await page.keyboard.press("Escape");
  await sees(screen(page), /^-\s\/note\s\[Modified\]/);
  await page.keyboard.type(":wq\n");
  await sees(screen(page), "before2");
  assert.equal(await cluster.exec("box", "cat /note"), "written in vi\n");
});

scenario("a long paste arrives whole, though the program is late to read it", async (page) => {
  const text = Array.from({ length: 10_000 }, (_, line) => `line ${line} é\n`).join("");
  await page.context().grantPermissions(["clipboard-read", "clipboard-write"]);
  await page.evaluate((copied) => navigator.clipboard.writeText(copied), text);
  // The sleep outlasts the time for which the guest lets a write wait.
  await sees(
    await runCommand(page, "stty -echo; echo go$?; sleep 6; cat >/pasted; stty echo; echo done$?"),
    "go0",
  );
  await page.keyboard.press("Control+Shift+v");
  await page.keyboard.press("Control+d");
  await sees(screen(page), "done0");
  assert.equal(await cluster.exec("box", "cat /pasted"), text);
});

scenario(
  "output and keys are neither lost nor doubled when the dashboard is away",
  async (page) => {
    await runCommand(page, "clear; seq 1 5; until test -e /go; do sleep 0.1; done; seq 6 10; touch /went");
    await sees(screen(page), /^5\s*$/);
    await cluster.dashboard.stop();
    await connection(page, "Disconnected");
    await cluster.exec("box", "touch /go; until test -e /went; do sleep 0.1; done");
    await page.keyboard.type("seq 11 15\n");
    cluster.dashboard = await cluster.startDashboard({ listen: new URL(cluster.dashboard.url).host });
    await sees(screen(page), /^15\s*$/);
    const numbers = (await rowsOf(page)).filter((row) => /^\d+$/.test(row));
    assert.equal(numbers.join(" "), "1 2 3 4 5 6 7 8 9 10 11 12 13 14 15");
  },
  { expectedErrors: /^WebSocket connection to .* failed/, spoilsTab: true },
);

scenario(
  "a key whose answer was lost is not typed twice",
  async (page) => {
    let cuts = 0;
    await page.routeWebSocket(/socket/, (socket) => {
      const server = socket.connectToServer();
      let doomed;
      socket.onMessage((message) => {
        const { id, path } = JSON.parse(message);
        if (path?.endsWith("/stdin") && cuts < 2) doomed = id;
        server.send(message);
      });
      server.onMessage((message) => {
        const isDoomed = doomed && typeof message === "string" && JSON.parse(message).id === doomed;
        if (!isDoomed) return socket.send(message);
        doomed = undefined;
        cuts += 1;
        socket.close();
      });
    });
    await enter(page, "lossy");
    await page.keyboard.type("echo abcdefghijklmnopqrstuvwxyz$((1 + 1))\n");
    await sees(screen(page), /^abcdefghijklmnopqrstuvwxyz2\s*$/);
    assert.equal(cuts, 2);
  },
  { spoilsTab: true },
);

scenario("a reload and a suspension keep the shell, and closing ends it with its command", async (page) => {
  await enter(page, "kept");
  // This asks the terminal where its cursor is, which must not be answered again after the reload.
  await sees(await runCommand(page, String.raw`mark=7; printf '\033[6n'; read -sd R; echo set$mark`), "set7");
  await reload(page);
  await sees(screen(page), "set7");
  await sees(await runCommand(page, "echo kept$mark"), /^kept7\s*$/);

  await press(page, "Suspend");
  await stands(page, "Suspended");
  await isBarred(page, "Close terminal", "It is suspended");
  await runCommand(page, "sh -c 'echo $$ >/pid; echo resumed$((1 + 1)); exec sleep 1000'");
  await press(page, "Resume");
  await sees(screen(page), "resumed2");
  assert.deepEqual(
    (await execsIn("kept")).map((exec) => exec.background),
    [true],
  );

  await press(page, "Close terminal");
  await screen(page).waitFor({ state: "detached" });
  await eventually(async () => (await execsIn("kept"))[0].phase === "acked");
  await cluster.exec("kept", "while test -e /proc/$(cat /pid); do sleep 0.1; done");
});

scenario("it says how the shell ended, and closes one that another tab has left", async (page) => {
  await openTerminal(page);
  await runCommand(page, "exit 3");
  await sees(card(page, "Terminal"), "Exited with 3");
  await press(page, "Open terminal");
  await card(page, "Terminal").getByText("Exited with 3").waitFor({ state: "detached" });
  await sees(await runCommand(page, "echo again$((1 + 1))"), "again2");

  await visit(page, "/machines/default/box?tab=terminal");
  await press(card(page, "Other terminals"), "Close");
  await eventually(async () => (await execsIn("box"))[0].phase === "acked");
});

scenario("a terminal that is out of sight lets its Machine be idle", async (page) => {
  await enter(page, "idle");
  await sees(await runCommand(page, "mark=7; echo set$mark"), "set7");
  const change = { spec: { lifetime: { suspendAfterIdle: "3s" } } };
  await cluster.kubectl(["patch", "machine", "idle", "--type=merge", "-p", JSON.stringify(change)]);
  await page.getByRole("link", { name: "YAML", exact: true }).click();
  await eventually(async () => (await cluster.get("machine", "idle")).status.phase === "Suspended");
  await page.getByRole("link", { name: "Terminal", exact: true }).click();
  await sees(await runCommand(page, "echo woke$mark"), "woke7");
});
