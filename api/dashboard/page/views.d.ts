// What a module of kinds/ says about its kind, for the list and the object page to draw.

type Children = import("preact").ComponentChildren;

interface Column<T> {
  title: string;
  cell: (row: T) => Children;
  /** What to sort by. Without it, the column does not sort. */
  order?: (row: T) => string | number;
  class?: string;
}

interface Tab<T> {
  id: string;
  title: string;
  Content: (props: { object: T }) => Children;
}

interface Action {
  label: string;
  icon: import("./parts/icon.js").IconName;
  /** All that its requests need. */
  rights: import("./cluster/rights.js").Right[];
  /** Why it cannot work on the object as that is now. */
  obstacle?: string;
  run: () => unknown;
  isBusy?: boolean;
}

/** A fact without a value is left out. */
type Fact = [name: string, value: Children];

interface KindView<T> {
  /** One sentence on what the kind is. */
  about: string;
  /** How to get a first one. */
  start: { hint: string; command: string; example?: string };
  /** Those between the status and the age. */
  columns: Column<T>[];
  /** Shown between the list's filters and its table. */
  Picture?: (props: { objects: T[] }) => Children;
  Summary: (props: { object: T }) => Children;
  facts: (object: T) => Fact[];
  tabs?: Tab<T>[];
  actions?: (object: T) => Action[];
  /** What deleting it does. */
  loss: (object: T) => string;
}
