// Loads the page, and does so again if a file did not arrive. A browser drops every request that is under way when
// a network interface comes or goes, and on a host that is whenever a Machine starts or ends.

const KEY = "reloads";
const MAX_RELOADS = 5;

/** @type {NodeListOf<HTMLLinkElement>} */
const styles = document.querySelectorAll("link[rel=stylesheet]");

try {
  // Scripts wait for styles, so these have arrived or failed by now.
  if ([...styles].some(({ sheet }) => !sheet?.cssRules.length)) throw new Error("a style sheet is missing");
  await import("./main.js");
  sessionStorage.removeItem(KEY);
} catch (error) {
  const reloads = Number(sessionStorage.getItem(KEY));
  if (reloads >= MAX_RELOADS) throw error;
  sessionStorage.setItem(KEY, String(reloads + 1));
  location.reload();
}

export {};
