// The view, which lives in the address; the table of rows; the copy buttons. Text only goes in through textContent.
"use strict";
const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");

function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

// Its keys: rows (the filter), sort, page, and x, y, on and known for the heat map.
const view = {
  listeners: [],
  get: (name) => new URLSearchParams(location.hash.slice(1)).get(name),
  // Keystrokes replace each other, so that Back undoes a whole filter.
  set(changes, isTyped = false) {
    const keys = new URLSearchParams(location.hash.slice(1));
    for (const [name, value] of Object.entries(changes)) value === null ? keys.delete(name) : keys.set(name, value);
    history[isTyped && history.state?.isTyped ? "replaceState" : "pushState"]({ isTyped }, "", `#${keys}`);
    view.draw();
  },
  draw: () => Promise.all(view.listeners.map((listener) => listener())),
  showRows(filter, total = null) {
    view.set({ rows: filter, page: null, of: DATA.is_whole ? null : total });
    byId("rows").scrollIntoView();
  },
};
window.addEventListener("popstate", view.draw);

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // A page that a CI server gives over plain HTTP has no clipboard API.
    const area = add(document.body, "textarea", text);
    area.style.position = "fixed";
    area.select();
    const copied = document.execCommand("copy");
    area.remove();
    return copied;
  }
}

document.addEventListener("click", async (event) => {
  const { target } = event;
  if (target.matches("a.rows") && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    const keys = new URLSearchParams(target.hash.slice(1));
    view.showRows(keys.get("rows"), keys.get("of"));
  }
  if (!target.dataset?.copy) return;
  target.textContent = (await copy(target.dataset.copy)) ? "Copied" : "Not copied";
  setTimeout(() => (target.textContent = "Copy"), 1500);
});

const tableIsReady = readRows().then((rows) => {
  const PAGE = 25;
  const MENUS = ["device", "against", "status", "op", "dtype", "tensor", "fill"];
  const FIGURES = ["relative_error", "max_abs_diff", "n_diff"];
  const BETWEEN = "between them";
  const options = new Map(DATA.options);
  const [text, failing, table] = ["text", "failing", "table"].map((id) => byId(`rows-${id}`));
  const collator = new Intl.Collator("en", { numeric: true });
  const figure = (value) => (Number.isInteger(value) ? count(value) : typeof value === "number" ? value.toPrecision(3) : (value ?? ""));

  const order = (against) => view.get("sort") ?? (against ? `-${BETWEEN}` : "");
  const isAFigure = (name) => name === BETWEEN || FIGURES.includes(name);

  function sorted({ rows: matching, against }) {
    const [, minus, name] = /^(-?)(.*)/.exec(order(against));
    if (!rows.columns.has(name) && !(against && name === BETWEEN)) return matching;
    const valueOf = (row) => (name === BETWEEN ? rows.agreement(row, rows.beside(row, against))[1] : rows.get(name, row));
    const values = new Map(matching.map((row) => [row, valueOf(row)]));
    return matching.sort((one, other) => {
      const [a, b] = [values.get(one), values.get(other)];
      if (a === null || b === null || a === b) return (a === null) - (b === null);
      return (minus ? -1 : 1) * (isAFigure(name) ? asNumber(a) - asNumber(b) : collator.compare(a, b));
    });
  }

  function addResult(line, row, figures) {
    const flags = ["known", "unstable"].filter((name) => rows.get(name, row));
    const kind = rows.get("failed", row) ? "failing" : flags[0] ?? rows.get("status", row);
    add(line, "td", rows.get("device", row), "device");
    add(line, "td", rows.get("status", row) + flags.map((name) => ` (${name})`).join(""), `status ${kind}`);
    for (const name of figures) add(line, "td", figure(rows.get(name, row)), "number");
  }

  function drawHead(against) {
    const head = table.tHead.rows[0];
    head.replaceChildren();
    function addSorting(name) {
      const cell = add(head, "th", "", FIGURES.includes(name) ? "number" : "");
      const [first, second] = isAFigure(name) ? [`-${name}`, name] : [name, `-${name}`];
      add(cell, "button", name).onclick = () => view.set({ sort: order(against) === first ? second : first, page: null });
      if ([first, second].includes(order(against))) cell.ariaSort = order(against) === name ? "ascending" : "descending";
    }
    ["case", "tensor", "device", "status", ...FIGURES.slice(0, against ? 1 : 3)].forEach(addSorting);
    if (against) {
      for (const name of ["against", "status", FIGURES[0]]) add(head, "th", name);
      addSorting(BETWEEN);
    }
    add(head, "th", "command");
  }

  function drawRow(row, against) {
    const line = add(table.tBodies[0], "tr");
    const [cell, words, other] = [add(line, "td", "", "case"), rows.get("case", row), against && rows.beside(row, against)];
    if (rows.get("layers", row)) add(cell, "p", rows.get("layers", row), "layers");
    add(cell, "code", words);
    const said = (against ? [row, other] : [row]).filter((one) => rows.get("message", one));
    if (said.length) {
      line.className = "with-notes";
      const notes = Object.assign(add(add(table.tBodies[0], "tr"), "td"), { colSpan: table.tHead.rows[0].cells.length });
      for (const one of said) add(notes, "p", (against ? `${rows.get("device", one)}: ` : "") + rows.get("message", one), "note");
    }
    add(line, "td", rows.get("tensor", row));
    addResult(line, row, FIGURES.slice(0, against ? 1 : 3));
    if (against) {
      addResult(line, other, FIGURES.slice(0, 1));
      const [outcome, largest] = rows.agreement(row, other);
      add(line, "td", (outcome ?? "") + (largest ? `, ${figure(largest)}` : ""));
    }
    const last = add(line, "td");
    // A run keeps none of the user's own tensors.
    if (words.includes(" fill=data")) return;
    const quoted = /^[\w =+-]+$/.test(words) ? `"${words}"` : `'${words.replaceAll("'", `'"'"'`)}'`;
    const button = add(last, "button", "Copy");
    const devices = [rows.get("device", row), against].filter(Boolean).map((label) => options.get(label));
    button.dataset.copy = button.title = ["sweep case", quoted, ...devices].join(" ");
  }

  function inWords({ rows: matching, against }, start, end) {
    const cases = (some) => new Set(some.map((row) => `${rows.get("case", row)} ${rows.get("device", row)}`)).size;
    const bad = matching.filter((row) => rows.get("failed", row) || (against && rows.get("failed", rows.beside(row, against))));
    const words = end ? `${count(start + 1)} to ${count(end)} of ${count(matching.length)} rows, in ${count(cases(matching))} cases, of which ${count(cases(bad))} fail.` : "No row matches.";
    if (DATA.is_whole) return words;
    const total = view.get("of") ? `The run's own count is ${view.get("of")}.` : "Those that are left out may match too.";
    return `${words} This page holds only ${count(rows.count)} of the run's rows. ${total}`;
  }

  function draw() {
    const filter = view.get("rows") ?? "";
    const terms = termsOf(filter);
    if (text.value !== filter) text.value = filter;
    failing.checked = terms.some(({ word }) => word === "failed");
    for (const name of MENUS) byId(`rows-${name}`).value = terms.find((one) => one.name === name && one.sign === "=")?.value ?? "";
    let [found, problem] = [{ rows: [] }, ""];
    try {
      found = rows.select(filter);
    } catch (error) {
      if (!(error instanceof NotUnderstood)) throw error;
      problem = `The filter is not understood. ${error.message}`;
    }
    const page = Math.max(1, Math.min(Math.floor(view.get("page")) || 1, Math.ceil(found.rows.length / PAGE)));
    const [start, end] = [(page - 1) * PAGE, Math.min(page * PAGE, found.rows.length)];
    drawHead(found.against);
    table.tBodies[0].replaceChildren();
    for (const row of sorted(found).slice(start, end)) drawRow(row, found.against);
    Object.assign(byId("rows-place"), { textContent: problem || inWords(found, start, end), className: problem && "problem" });
    Object.assign(byId("rows-back"), { disabled: page === 1, onclick: () => view.set({ page: page - 1 }) });
    Object.assign(byId("rows-on"), { disabled: end === found.rows.length, onclick: () => view.set({ page: page + 1 }) });
  }

  // The menus write into the filter, which stays the one place that says what is shown.
  function replace(isOld, ...words) {
    const kept = termsOf(text.value).filter((one) => !isOld(one));
    view.set({ rows: [...kept.map((one) => one.text), ...words].join(" "), page: null, of: null });
  }

  for (const name of MENUS) {
    const [menu, values] = [byId(`rows-${name}`), rows.values(name === "against" ? "device" : name)];
    for (const value of values.sort(collator.compare)) add(menu, "option", value).value = value;
    menu.parentElement.hidden = values.length < 2;
    const isOld = (one) => one.name === name || (name === "against" && !menu.value && one.name === "agreement");
    menu.oninput = () => replace(isOld, ...(menu.value ? [term(name, menu.value)] : []));
  }
  failing.oninput = () => replace(({ word }) => word === "failed", ...(failing.checked ? ["failed"] : []));
  text.oninput = () => view.set({ rows: text.value, page: null, of: null }, true);
  view.listeners.push(draw);
});
