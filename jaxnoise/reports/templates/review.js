// Draws the review in review.html, and answers the mouse and the keys. It follows decisions.js.
// Users' text enters the page only as text nodes.

const $ = (id) => document.getElementById(id);

const QUEUE_LENGTH = 10;
const MAX_LISTED_CLASSES = 1000;
const MAX_NUMBERED_CLASSES = 9;
const MAX_TAB_STOPS = 12;
const LONGEST_VALUE = 40; // A longer cell is laid out as a text.

// What a person can do

let list = data.suspects.length ? "suspects" : "random";
let position = 0;
let matches = [];
const undoable = [];

const current = () => data[list][position];

function go(target, status = "") {
  position = Math.max(0, Math.min(target, data[list].length - 1));
  $("status").textContent = status;
  if ($("search").value) search("");
  render();
  $("example").scrollTop = 0;
}

function show(name) {
  list = name;
  go(data[list].findIndex((example) => !isDecided(example)));
}

function change(label) {
  const { item } = current();
  undoable.push({ list, position, item, label: decisions.get(item) });
  record(item, label);
}

function decide(label) {
  change(label);
  const status = `Example ${position + 1}: ${verdict(current())} ${data.classes[label]}.`;
  const next = data[list].findIndex((example, index) => index > position && !isDecided(example));
  if (next >= 0) go(next, status);
  else if (data[list].every(isDecided)) go(position, `${status} This list is done.`);
  else go(position, `${status} This is the end of the list; some earlier examples are undecided.`);
}

function clear() {
  change(undefined);
  go(position, `Example ${position + 1}: cleared.`);
}

function undo() {
  const last = undoable.pop();
  record(last.item, last.label);
  list = last.list;
  go(last.position, `Example ${last.position + 1}: undone.`);
}

function save() {
  const href = URL.createObjectURL(new Blob([toCsv()], { type: "text/csv;charset=utf-8" }));
  element("a", { href, download: "decisions.csv" }).click();
  unsaved = false;
}

/** Lists the classes whose names hold the query: the same name first, then those it begins. */
function search(query) {
  const fold = (text) => text.normalize("NFKC").toLowerCase().trim();
  const wanted = fold(query);
  const rank = (name) => [name === query, fold(name) === wanted, fold(name).startsWith(wanted), true].indexOf(true);
  matches = [...data.classes.keys()].filter((label) => fold(data.classes[label]).includes(wanted));
  if (wanted) matches.sort((a, b) => rank(data.classes[a]) - rank(data.classes[b]));
  if ($("search").value !== query) $("search").value = query;
  const cut = matches.length > MAX_LISTED_CLASSES;
  $("matches").textContent = wanted || cut ? `${count(matches.length)} found${cut ? "; type to narrow" : ""}` : "";
  $("classes").replaceChildren(...matches.slice(0, MAX_LISTED_CLASSES).map(classButton));
}

// Drawing

const count = (number) => number.toLocaleString("en-US");
const verdict = (example) => (labelOf(example) === example.given ? "kept" : "changed to");
const className = (label) => element("bdi", {}, data.classes[label]);
const hasSuggestion = ({ given, suggested = given }) => suggested !== given;
// A few classes each get a digit key: their own name if that is a digit, or else their place.
const namedByDigit = data.classes.every((name) => /^\d$/.test(name));
const numbered = data.classes.length <= MAX_NUMBERED_CLASSES && !data.classes.some((name) => /^\d/.test(name));
const digitKeys = namedByDigit ? data.classes : numbered ? data.classes.map((_, label) => `${label + 1}`) : [];

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function classButton(label) {
  const button = element("button", { value: label, onclick: () => decide(label) }, className(label));
  if (data.classes.length > MAX_TAB_STOPS) button.tabIndex = -1; // The search reaches them sooner.
  if (numbered) button.append(" ", element("kbd", { ariaHidden: "true" }, digitKeys[label]));
  return button;
}

function render() {
  renderProgress();
  renderCard(current());
  renderQueue();
}

function renderProgress() {
  for (const name of ["suspects", "random"]) {
    const [button, total] = [$(`show-${name}`), data[name].length];
    const done = data[name].filter(isDecided).length;
    Object.assign(button, { hidden: !total, ariaPressed: name === list });
    button.lastChild.textContent = `${count(done)} of ${count(total)}`;
    $(`about-${name}`).hidden = name !== list;
    if (name === list) Object.assign($("progress"), { max: total, value: done });
  }
  const decided = decidedExamples();
  const changed = decided.filter((example) => labelOf(example) !== example.given);
  $("saved").textContent = `${count(decided.length)} decided, ${count(changed.length)} changed`;
  $("save").disabled = !decided.length;
  $("counted").textContent = count(countedSample().length);
  $("no-storage").hidden = stored;
}

function renderCard(example) {
  const label = labelOf(example);
  $("position").textContent = `${count(position + 1)} of ${count(data[list].length)}`;
  Object.assign($("id"), { textContent: example.id, title: example.id });
  $("score").textContent =
    list === "random" ? "" : `Score ${example.score.toFixed(3)}${example.flagged ? "" : ", not flagged"}`;
  $("example").replaceChildren(...picture(example, `Example ${example.id}`), ...fields(example));

  $("keep").lastChild.textContent = data.classes[example.given];
  $("keep").ariaPressed = label === example.given;
  $("accept").hidden = !hasSuggestion(example);
  $("accept").lastChild.textContent = data.classes[example.suggested];
  $("accept").ariaPressed = label === example.suggested;
  for (const button of $("classes").children) button.ariaPressed = Number(button.value) === label;
  $("previous").disabled = position === 0;
  $("next").disabled = position === data[list].length - 1;
  $("undo").disabled = !undoable.length;
  $("clear").disabled = !decisions.has(example.item);
}

function picture(example, alt) {
  return example.picture ? [element("img", { src: example.picture, alt })] : [];
}

function fields(example) {
  const entries = example.fields.map(([name, text]) =>
    element(
      "div",
      { className: text.length > LONGEST_VALUE ? "text" : "" },
      element("dt", { dir: "auto" }, name),
      element("dd", { dir: "auto" }, text),
    ),
  );
  return entries.length ? [element("dl", {}, ...entries)] : [];
}

function renderQueue() {
  const start = position - (position % QUEUE_LENGTH);
  const examples = data[list].slice(start, start + QUEUE_LENGTH);
  $("queue").replaceChildren(...examples.map((example, offset) => queueEntry(example, start + offset)));
  $("range").textContent = `${count(start + 1)} to ${count(start + examples.length)}`;
  $("earlier").disabled = start === 0;
  $("later").disabled = start + examples.length === data[list].length;
}

function queueEntry(example, index) {
  const labels = element("span", {}, className(example.given));
  if (isDecided(example)) {
    const label = labelOf(example);
    const name = label === example.given ? [] : [" ", className(label)];
    labels.append(element("span", { className: "verdict" }, ` ✓ ${verdict(example)}`, ...name));
  } else if (hasSuggestion(example)) {
    labels.append(element("span", { className: "quiet" }, " or ", className(example.suggested), "?"));
  }
  const text = example.fields.map(([, cell]) => cell).find((cell) => cell.length > LONGEST_VALUE);
  const onclick = () => {
    go(index);
    $("card").focus();
  };
  const button = element(
    "button",
    { ariaCurrent: index === position, onclick },
    element("span", { className: "rank" }, count(index + 1)),
    ...picture(example, ""),
    element("span", { className: "lines" }, labels, element("bdi", { className: "quiet" }, text?.slice(0, 80) ?? example.id)),
  );
  return element("li", {}, button);
}

// Events

const CLICKS = {
  "show-suspects": () => show("suspects"),
  "show-random": () => show("random"),
  keep: () => decide(current().given),
  accept: () => decide(current().suggested),
  previous: () => go(position - 1),
  next: () => go(position + 1),
  earlier: () => go(position - QUEUE_LENGTH),
  later: () => go(position + QUEUE_LENGTH),
  undo,
  clear,
  save,
};
const KEYS = { k: "keep", a: "accept", u: "undo", c: "clear", arrowleft: "previous", arrowright: "next" };

function onSearchKey(event) {
  const picks = event.key === "Enter" && $("search").value.trim() && matches.length;
  if (event.isComposing || !(picks || event.key === "Escape")) return;
  if (picks) decide(matches[0]);
  else go(position);
  $("card").focus();
}

function onKey(event) {
  if (event.target === $("search")) return onSearchKey(event);
  // A stray or held key must not decide an example that nobody has seen.
  const { top, bottom } = $("example").getBoundingClientRect();
  const held = event.repeat && !event.key.startsWith("Arrow");
  if (bottom < 0 || top > innerHeight || held || event.ctrlKey || event.metaKey || event.altKey) return;

  const key = event.key.toLowerCase();
  const label = digitKeys.indexOf(key);
  if (key === "l") $("search").focus();
  else if (label >= 0) decide(label);
  else if (Object.hasOwn(KEYS, key) && !$(KEYS[key]).hidden) $(KEYS[key]).click();
  else return;
  event.preventDefault();
}

for (const [id, action] of Object.entries(CLICKS)) $(id).addEventListener("click", action);
$("search").addEventListener("input", () => search($("search").value));
addEventListener("keydown", onKey);
addEventListener("storage", ({ key, newValue }) => {
  readEntry(key, newValue);
  render();
});
addEventListener("beforeunload", (event) => {
  if (!stored && unsaved) event.preventDefault();
});

search("");
show(list);
$("no-script").hidden = true;
$("reviewer").hidden = false;
