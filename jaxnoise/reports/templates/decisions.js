// A person's decisions: kept in the browser's storage, and written as decisions.csv from cells that
// review.py has escaped. The page joins this file and review.js into one script.
//
// A label is an index into `data.classes`, and `row` tells examples apart, as ids may repeat.
// Rows with the same `item` are votes on one thing, and share a decision.
// `data.suspects` and `data.random` list the examples to review; `data.checked` has the decisions
// that the run was trained with.

const data = JSON.parse(document.getElementById("review-data").textContent);

const earlier = new Map(data.checked.map((example) => [example.item, example.label]));
const decisions = new Map();
// An entry per item, so that two tabs never write over each other's work.
const prefix = `jaxnoise:${data.run}:`;
let stored = true;
let unsaved = false;

const labelOf = (example) => decisions.get(example.item) ?? earlier.get(example.item);
const isDecided = (example) => labelOf(example) !== undefined;

function withStorage(action) {
  try {
    action(localStorage);
  } catch {
    stored = false; // It is blocked or full.
  }
}

function readEntry(key, value) {
  if (!key?.startsWith(prefix)) return;
  const item = Number(key.slice(prefix.length));
  if (value === null) decisions.delete(item);
  else decisions.set(item, Number(value));
}

/** Sets an item's label, or with `undefined` withdraws the decision. */
function record(item, label) {
  const key = prefix + item;
  readEntry(key, label ?? null);
  withStorage((storage) => (label === undefined ? storage.removeItem(key) : storage.setItem(key, label)));
  unsaved = true;
}

/**
 * Returns the random sample up to its first undecided example. Past a gap, examples may have been
 * decided because they are suspects too, and would overstate the share of wrong labels.
 */
function countedSample() {
  const gap = data.random.findIndex((example) => !isDecided(example));
  return gap < 0 ? data.random : data.random.slice(0, gap);
}

function decidedExamples() {
  const all = [...data.checked, ...data.suspects, ...data.random];
  return [...new Map(all.filter(isDecided).map((example) => [example.row, example])).values()];
}

function toCsv() {
  const sampled = [...countedSample(), ...data.checked.filter(({ sample }) => sample === "random")];
  const random = new Set(sampled.map(({ row }) => row));
  const lines = decidedExamples().map((example) => [
    example.idCell,
    data.classCells[labelOf(example)],
    data.classCells[example.given],
    random.has(example.row) ? "random" : "suspect",
    example.row,
  ]);
  const header = ["id", "label", "given_label", "sample", ...(data.idsRepeat ? ["row"] : [])];
  return [header, ...lines].map((cells) => `${cells.slice(0, header.length).join(",")}\r\n`).join("");
}

withStorage((storage) => {
  for (const [key, value] of Object.entries(storage)) readEntry(key, value);
  storage.setItem("jaxnoise:trial", data.run); // So that the warning comes before any work is done.
  storage.removeItem("jaxnoise:trial");
});
