import { useLayoutEffect, useRef, useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";

const SLACK_PIXELS = 24;

/** Output that keeps its end in view, until the user scrolls away from it. @param {{ label: string, children?: Children }} props */
export function Scrollback({ label, children }) {
  const box = useRef(/** @type {HTMLDivElement | null} */ (null));
  const [isFollowing, setFollowing] = useState(true);
  useLayoutEffect(() => {
    if (isFollowing) box.current?.scrollTo(0, box.current.scrollHeight);
  });
  function onScroll() {
    const { scrollHeight = 0, scrollTop = 0, clientHeight = 0 } = box.current ?? {};
    setFollowing(scrollHeight - scrollTop - clientHeight < SLACK_PIXELS);
  }
  return h(
    "div",
    { class: "scrollback" },
    h(
      "div",
      {
        ref: box,
        class: "output",
        role: "log",
        "aria-label": label,
        "aria-live": "off",
        tabIndex: 0,
        onScroll,
      },
      children,
    ),
    !isFollowing && h("button", { type: "button", onClick: () => setFollowing(true) }, "Jump to the end"),
  );
}
