import { address } from "./address.js";
import { connect, visit } from "./cluster/cluster.js";
import { guardDrafts } from "./model/drafts.js";
import { drawWith, redraw } from "./redraw.js";
import { onKey } from "./shell/keys.js";
import { Shell } from "./shell/shell.js";
import { restoreTheme } from "./shell/theme.js";
import { h, render } from "./vendor/preact.js";

function arrive() {
  visit(address().namespace || address().filter);
  redraw();
}

restoreTheme();
document.body.replaceChildren();
drawWith(() => render(h(Shell, null), document.body));
addEventListener("hashchange", arrive);
addEventListener("keydown", onKey);
addEventListener("beforeunload", guardDrafts);
// Ages move on by themselves.
setInterval(redraw, 1000);

connect().then(arrive);
