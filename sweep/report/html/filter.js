// The rows, and the language that filters them. A filter is words such as dtype=float16, stride>1 and failed.
"use strict";
const DATA = JSON.parse(document.getElementById("data").textContent);

class NotUnderstood extends Error {}

async function readRows() {
  const bytes = Uint8Array.from(atob(DATA.table.packed), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Rows(await new Response(stream).json());
}

// An infinity or a NaN comes as text, and is the worst error there is.
const asNumber = (value) => (typeof value === "string" ? Infinity : value);
const NUMBERS = /^(relative_error|error_ratio|.*max_abs_diff)$/;
const TERM = /\s*(?:(\w+)\s*(==|!=|<=|>=|[=<>~])\s*("(?:[^"\\]|\\.)*"|[^\s"]*)|(\S+))/g;
const ORDERS = { "<": (a, b) => a < b, "<=": (a, b) => a <= b, ">": (a, b) => a > b, ">=": (a, b) => a >= b };
// A bare word is a flag, or a value of one of these.
const BY_VALUE = ["status", "dtype", "op", "tensor", "device", "fill"];
const OF_THE_FIRST = ["device", "against", "agreement"];
const AGREEMENTS = ["identical", "within", "beyond", "unmeasured"];

function termsOf(filter) {
  return [...filter.matchAll(TERM)].map(([text, name, sign, value, word]) => ({
    text: text.trim(),
    name,
    sign: sign === "==" ? "=" : sign,
    word,
    isQuoted: value?.startsWith('"'),
    value: value?.startsWith('"') ? value.slice(1, -1).replace(/\\(.)/g, "$1") : value,
  }));
}

function term(name, value) {
  return `${name}=${/^[\w.+/:-]+$/.test(value) ? value : `"${String(value).replace(/["\\]/g, "\\$&")}"`}`;
}

class Rows {
  constructor(columns) {
    this.columns = new Map(Object.entries(columns));
    this.count = columns.case[1].length;
    this.places = new Map(Array.from({ length: this.count }, (_, row) => [this.key(row, this.get("device", row)), row]));
  }

  get(name, row) {
    const column = this.columns.get(name);
    return column ? column[0][column[1][row]] : null;
  }

  values(name) {
    return (this.columns.get(name)?.[0] ?? []).filter((value) => value !== null && value !== "");
  }

  key(row, device) {
    return `${this.columns.get("case")[1][row]} ${this.get("tensor", row)} ${device}`;
  }

  // The row of the same case and tensor on another device.
  beside(row, device) {
    return this.places.get(this.key(row, device));
  }

  // As store/agreement.py has it: the outcome for two rows, and their largest difference where that is known.
  agreement(a, b) {
    const get = (name, row) => (row === undefined ? null : this.get(name, row));
    const [first, second] = [get("digest", a), get("digest", b)];
    if (first === null || second === null) return [null, null];
    if ((get("status", a) === "wrong_shape") !== (get("status", b) === "wrong_shape")) return ["beyond", null];
    if (first === second) return ["identical", 0];
    const isTheBaseline = (row, other) => get("digest", row) === get("digest", this.beside(other, get("baseline", other)));
    const [row, prefix] =
      isTheBaseline(b, a) ? [a, "baseline_"]
      : isTheBaseline(a, b) ? [b, "baseline_"]
      : get("status", a) === "exact" ? [b, ""]
      : [get("status", b) === "exact" ? a : undefined, ""];
    const over = get(`${prefix}n_over_tolerance`, row);
    return [over === null ? "unmeasured" : over ? "beyond" : "within", get(`${prefix}max_abs_diff`, row)];
  }

  // The matching rows, and the device that they are set against, if any. It throws NotUnderstood.
  select(filter) {
    const terms = termsOf(filter).filter(({ word }) => word !== "and");
    const against = terms.find(({ name }) => name === "against")?.value;
    const tests = terms.map((one) => {
      const test = this.test(one, against);
      const { name } = one.word ? this.spelledOut(one.word) : one;
      // Beside another device, what is asked of a result may hold for either.
      return against && !OF_THE_FIRST.includes(name) ? (row) => [row, this.beside(row, against)].some((side) => side !== undefined && test(side)) : test;
    });
    if (against && terms.some(({ name, sign, value }) => name === "device" && sign === "=" && value === against)) {
      throw new NotUnderstood(`It sets ${against} against itself; choose another device.`);
    }
    const rows = Array.from({ length: this.count }, (_, row) => row);
    return { rows: rows.filter((row) => tests.every((test) => test(row))), against };
  }

  test(given, against) {
    const { name, sign, value, word } = given;
    if (word) return this.test(this.spelledOut(word));
    if (!value && !given.isQuoted) throw new NotUnderstood(`${given.text} has no value.`);
    if (name === "against") {
      this.check("device", value, this.values("device"));
      return (row) => this.get("device", row) !== value && this.beside(row, value) !== undefined;
    }
    const wanted = given.isQuoted ? [value] : value.split(",");
    if (name === "agreement") {
      if (!against) throw new NotUnderstood("agreement needs a second device, as in against=xla.");
      for (const one of wanted) this.check(name, one, AGREEMENTS);
      return (row) => wanted.includes(this.agreement(row, this.beside(row, against))[0]) === (sign === "=");
    }
    if (name === "finding") {
      this.check(name, value, DATA.findings.map((_, place) => String(place + 1)));
      const { device, tensors, cases } = DATA.findings[value - 1];
      const numbers = new Set(cases);
      const isBad = (row) => this.get("failed", row) || this.get("known", row);
      return (row) => isBad(row) && this.get("device", row) === device && tensors.includes(this.get("tensor", row)) && numbers.has(this.get("case_number", row));
    }
    if (sign === "!=") return ((test) => (row) => !test(row))(this.test({ ...given, sign: "=" }));
    if (Object.hasOwn(DATA.table.axes, name)) return this.testAxes(given, wanted);
    if (!this.columns.has(name)) throw new NotUnderstood(`There is no column ${name}.`);
    // Each distinct value is tested once.
    const [values, codes] = this.columns.get(name);
    const holds = values.map(this.testValue(given, wanted));
    return (row) => holds[codes[row]];
  }

  // One number holds for any axis, and 1x3 for exactly those.
  testAxes(given, wanted) {
    const axes = DATA.table.axes[given.name];
    const tests = wanted.map((value) => {
      if (given.name === "padding" && /^[a-z_]+$/.test(value)) return this.test({ ...given, name: "padding_mode", value });
      const numbers = value.split("x");
      const each = (some, values) => some.map((name, place) => this.test({ ...given, name, value: values[place] ?? values[0] }));
      if (numbers.length === 1) return ((some) => (row) => some.some((test) => test(row)))(each(axes, numbers));
      const own = each(axes.slice(-numbers.length), numbers);
      const other = axes[axes.length - numbers.length - 1];
      return (row) => own.every((test) => test(row)) && (!other || this.get(other, row) === null);
    });
    return (row) => tests.some((test) => test(row));
  }

  testValue({ name, sign, text }, wanted) {
    const values = this.values(name);
    if (sign === "~") return (value) => wanted.some((part) => String(value).toLowerCase().includes(part.toLowerCase()));
    if (NUMBERS.test(name) || typeof values[0] === "number" || /_[dhw]$/.test(name)) {
      const numbers = wanted.map((one) => (one === "none" ? null : one === "inf" ? Infinity : one ? Number(one) : NaN));
      if (numbers.some(Number.isNaN)) throw new NotUnderstood(`${text}: ${name} is a number.`);
      if (sign === "=") return (value) => numbers.includes(asNumber(value));
      return (value) => value !== null && ORDERS[sign](asNumber(value), numbers[0]);
    }
    if (sign !== "=") throw new NotUnderstood(`${text}: ${name} is no number, so use = or !=, or ~ for a part of it.`);
    const choices = typeof values[0] === "boolean" ? ["true", "false"] : DATA.choices[name];
    if (choices) for (const one of wanted) this.check(name, one, [...choices, ...values]);
    return (value) => wanted.includes(String(value ?? "none"));
  }

  spelledOut(word) {
    const name = typeof this.values(word)[0] === "boolean" ? word : BY_VALUE.find((one) => DATA.choices[one].includes(word));
    if (!name) throw new NotUnderstood(`${word} is no flag, status, dtype, op, tensor or device. To search a text, write message~${word}.`);
    return { text: word, name, sign: "=", value: name === word ? "true" : word, isQuoted: true };
  }

  check(name, value, choices) {
    if (!choices.includes(value)) throw new NotUnderstood(`${name} is never ${value}; it is one of ${[...new Set(choices)].join(", ")}.`);
  }
}
