// The element that the vendored xterm.js uses in the place of <style>, which the content security policy forbids.
// Its text is a style sheet of the document for as long as the element is in that.

class AdoptedStyle extends HTMLElement {
  #sheet = new CSSStyleSheet();

  /** @param {string} rules */
  set textContent(rules) {
    this.#sheet.replaceSync(rules);
  }

  connectedCallback() {
    document.adoptedStyleSheets = [...document.adoptedStyleSheets, this.#sheet];
  }

  disconnectedCallback() {
    document.adoptedStyleSheets = document.adoptedStyleSheets.filter((sheet) => sheet !== this.#sheet);
  }
}

customElements.define("adopted-style", AdoptedStyle);

export {};
