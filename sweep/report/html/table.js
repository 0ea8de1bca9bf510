// The table of rows and the copy buttons. Text only ever goes in through textContent.
"use strict";
const DATA = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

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

document.addEventListener("click", async ({ target }) => {
  if (!target.dataset?.copy) return;
  target.textContent = (await copy(target.dataset.copy)) ? "Copied" : "Not copied";
  setTimeout(() => (target.textContent = "Copy"), 1500);
});

{
  const PAGE = 25;
  const TEXTS = ["case", "device", "tensor", "status"];
  const NUMBERS = ["error_ratio", "max_abs_diff", "n_diff"];
  const options = new Map(DATA.options);
  const rows = DATA.table.rows.map((cells) => {
    const row = Object.fromEntries(DATA.table.columns.map((name, place) => [name, cells[place]]));
    row.class = DATA.table.classes[row.class];
    row.command = `sweep case ${row.case} ${options.get(row.device)}`;
    row.case = row.case.slice(1, -1);
    row.text = ` ${[...TEXTS, "class", "message"].map((name) => row[name]).join(" ")} `.toLowerCase();
    return row;
  });
  const [text, device, status, failing] = ["text", "device", "status", "failing"].map((id) => byId(`rows-${id}`));
  const [head, body] = [byId("rows-table").tHead.rows[0], byId("rows-table").tBodies[0]];
  let [matching, start, order] = [rows, 0, null];

  // An infinity or a NaN comes as text, and is the worst error there is.
  const size = (value) => (typeof value === "string" ? Number.MAX_VALUE : value);
  const collator = new Intl.Collator("en", { numeric: true });

  function compare(one, other) {
    const [a, b] = [one[order.name], other[order.name]];
    if (a === null || b === null) return (a === null) - (b === null);
    return order.sign * (NUMBERS.includes(order.name) ? size(a) - size(b) : collator.compare(a, b));
  }

  function filter() {
    // KEY=VALUE is a whole word, or size=1 would find size=17.
    const words = text.value.toLowerCase().split(/\s+/).map((word) => (/.=./.test(word) ? ` ${word} ` : word));
    matching = rows.filter(
      (row) =>
        (!device.selectedIndex || row.device === device.value) &&
        (!status.selectedIndex || row.status === status.value) &&
        (!failing.checked || row.class === "failing") &&
        words.every((word) => row.text.includes(word)),
    );
    if (order) matching.sort(compare);
    show(0);
  }

  function show(first) {
    start = first;
    body.replaceChildren();
    for (const row of matching.slice(start, start + PAGE)) {
      const line = add(body, "tr", "", row.class);
      const cell = add(line, "td", "", "case");
      add(cell, "code", row.case);
      if (row.message) add(cell, "p", row.message, "note");
      add(line, "td", row.device);
      add(line, "td", row.tensor);
      add(line, "td", row.status + (["known", "unstable"].includes(row.class) ? ` (${row.class})` : ""), "status");
      for (const name of NUMBERS) add(line, "td", row[name] ?? "", "number");
      const button = add(add(line, "td"), "button", "Copy");
      button.dataset.copy = button.title = row.command;
    }
    const end = Math.min(start + PAGE, matching.length);
    byId("rows-place").textContent = end
      ? `${start + 1} to ${end} of ${matching.length.toLocaleString("en")}`
      : "No row matches.";
    byId("rows-back").disabled = !start;
    byId("rows-on").disabled = end === matching.length;
  }

  for (const name of [...TEXTS, ...NUMBERS]) {
    const cell = add(head, "th", "", NUMBERS.includes(name) ? "number" : "");
    add(cell, "button", name).onclick = () => {
      order = { name, sign: order?.name === name ? -order.sign : NUMBERS.includes(name) ? -1 : 1 };
      for (const other of head.cells) other.removeAttribute("aria-sort");
      cell.setAttribute("aria-sort", order.sign > 0 ? "ascending" : "descending");
      filter();
    };
  }
  add(head, "th", "command");
  for (const label of options.keys()) add(device, "option", label).value = label;
  for (const name of new Set(rows.map((row) => row.status))) add(status, "option", name);
  for (const control of [text, device, status, failing]) control.oninput = filter;
  byId("rows-back").onclick = () => show(start - PAGE);
  byId("rows-on").onclick = () => show(start + PAGE);
  filter();
}
