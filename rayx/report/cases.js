// Looking through a report's cases. Users' text only ever becomes textContent.
"use strict";
const PAGE = 12, MOST_GROUPS = 12, MOST_CHOICES = 200;
const COLOURS = ["#1f6fb2", "#d95f02", "#1b9e77", "#7a5fb0", "#c23b7a", "#8a6d1d", "#56b4e9"];
const compareText = new Intl.Collator("en", { numeric: true }).compare;
const roundedUp = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, roundingMode: "ceil", useGrouping: false });
const counted = (count) => count.toLocaleString("en");
const valueOf = (column, row) => (column.levels ? column.levels[column.values[row]] : column.values[row]) ?? null;
const textOf = (column, row) => String(valueOf(column, row) ?? "–");
const inOrder = (levels) => [...levels.keys()].sort((a, b) => compareText(levels[a], levels[b]));

function add(parent, tag, text, attributes = {}) {
  const child = document.createElementNS(parent.namespaceURI, tag);
  if (text !== undefined) child.textContent = text;
  for (const [name, value] of Object.entries(attributes)) child.setAttribute(name, value);
  return parent.appendChild(child);
}

// Commas and spaces may only separate thousands, so that 1,5 is refused and not misread.
function numberIn(text) {
  const plain = text.trim().replace("−", "-");
  const isNumber = /^[-+]?([1-9]\d{0,2}([, ]\d{3})+|\d*)(\.\d*)?(e[-+]?\d+)?$/i.test(plain);
  return isNumber ? Number(plain.replace(/[, ]/g, "")) : NaN;
}

// The rows whose text is just that; without any, those that have it in another case, or contain it.
function textTest(column, text) {
  const wanted = text.trim(), lower = wanted.toLowerCase();
  if (!wanted) return () => true;
  const ways = [(own) => own === wanted, (own) => own.toLowerCase() === lower, (own) => own.toLowerCase().includes(lower)];
  const found = column.levels.map(ways.find((way) => column.levels.some(way)) ?? ways[0]);
  return (row) => found[column.values[row]];
}

// Adds a column's controls to `box`. What it returns makes a test of a row from what they hold now.
function addControls(box, column) {
  const control = (tag, what, attributes) =>
    add(box, tag, undefined, { autocomplete: "off", "aria-label": `${column.name}: ${what}`, ...attributes });
  if (column.levels?.length > MOST_CHOICES) {
    const input = control("input", "text", { type: "search" });
    return () => textTest(column, input.value);
  }
  if (column.levels) {
    const choice = control("select", "value");
    add(choice, "option", "any", { value: "" });
    for (const level of inOrder(column.levels)) add(choice, "option", column.levels[level], { value: level });
    if (column.values.includes(-1)) add(choice, "option", "(empty)", { value: -1 });
    return () => {
      const level = choice.value;
      return (row) => level === "" || column.values[row] === +level;
    };
  }
  const ends = ["from", "to"].map((end) => control("input", end, { placeholder: end, size: 8 }));
  return () => {
    const [low, high] = ends.map((input) => {
      const limit = input.value.trim() ? numberIn(input.value) : null;
      input.setAttribute("aria-invalid", Number.isNaN(limit));
      return limit;
    });
    if (low === null && high === null) return () => true;
    return (row) => column.values[row] !== null && column.values[row] >= (low ?? -Infinity) && column.values[row] <= (high ?? Infinity);
  };
}

// Text is sorted by the rank of its level, so that 100,000 rows compare as numbers.
function sortKeys(column) {
  if (!column.levels) return column.values;
  const ranks = [];
  inOrder(column.levels).forEach((level, rank) => { ranks[level] = rank; });
  return column.values.map((level) => ranks[level] ?? null);
}

// Round values and the run's own ε, so that the ε that is shown is the one that counts.
function epsilonSteps(slider) {
  const known = Float64Array.from(slider.contested_from.filter((cost) => cost !== null)).sort();
  const low = Math.min(1e-3, slider.epsilon / 10 || 1e-3);
  const high = Math.max(slider.epsilon, Math.min(10, known[Math.floor(0.98 * known.length)] ?? 0), 10 * low);
  const steps = new Set([slider.epsilon]);
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; power++) {
    for (const digits of [1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8]) steps.add(Number(`${digits}e${power}`));
  }
  return [...steps].filter((step) => step === slider.epsilon || (step >= low && step <= high)).sort((a, b) => a - b);
}

function explore(root) {
  const part = (name) => root.querySelector(`.${name}`);
  const data = JSON.parse(part("data").textContent), { slider } = data;
  const every = Array.from({ length: data.count }, (_, row) => row);
  const listed = [...data.columns], [ids] = listed, filters = new Map();
  const state = { rows: every, page: 0, sortedBy: null, sign: 1, chosen: 0 };
  const worstCase = { name: "worst case", levels: ["not contested", "contested"] };
  const inUnits = (cost) => +((slider.relative ? 100 : 1) * cost).toPrecision(12);
  if (slider) {
    const values = slider.costs.map((cost) => cost === null ? null : +roundedUp.format(inUnits(cost)));
    const at = listed.findIndex((column) => column.name === "other decision");
    listed.splice(at < 0 ? listed.length : at, 0, worstCase, { name: `flip cost${slider.relative ? " (%)" : ""}`, values });
  }
  const columns = [...listed, ...data.features];

  function verdictOf(row) {
    const value = (name) => listed.filter((own) => own.name === name).map((own) => valueOf(own, row))[0] ?? null;
    const [own, chance, rival, alternative] = ["your model", "chance (%)", "other decision", "alternative"].map(value);
    const lines = own === null ? [] : [`Your model says ${own}.`];
    if (chance !== null) {
      const size = chance < 1 ? "under 1" : chance > 99 ? "over 99" : `about ${Math.floor(chance)}`;
      lines.push(`It is ${value("retraining")}: the chance that retraining changes it is ${size}%.`);
    }
    if (slider && worstCase.values[row]) lines.push(`It is contested: an equally good model ${rival === null ? "decides otherwise" : `says ${rival}`}.`);
    else if (slider && rival === null) lines.push("It is not contested: no model was found that decides otherwise.");
    else if (slider) lines.push(`It is not contested: the model that says ${rival} is outside the bounds.`);
    if (alternative !== null) lines.push(`The alternative says ${alternative}${alternative === own ? " too" : ""}.`);
    return lines;
  }

  function addFilter(column) {
    if (filters.has(column)) return;
    const box = add(part("filters"), "span", `${column.name} `);
    filters.set(column, addControls(box, column));
    box.oninput = select;
    add(box, "button", "×", { "aria-label": `Remove the filter on ${column.name}` }).onclick = () => {
      box.remove();
      filters.delete(column);
      select();
    };
    box.firstElementChild.focus();
  }

  function select() {
    const tests = [textTest(ids, part("find").value), ...[...filters.values()].map((test) => test())];
    state.rows = every.filter((row) => tests.every((test) => test(row)));
    if (state.sortedBy) {
      const keys = (state.sortedBy.keys ??= sortKeys(state.sortedBy));
      state.rows.sort((a, b) => (keys[a] === null) - (keys[b] === null) || state.sign * (keys[a] - keys[b]));
    }
    state.chosen = state.rows[0];
    turnTo(0);
  }

  function turnTo(page) {
    const last = Math.max(0, Math.ceil(state.rows.length / PAGE) - 1);
    state.page = Math.min(Math.max(page, 0), last);
    const first = state.page * PAGE, rows = state.rows.slice(first, first + PAGE);
    const unread = root.querySelector("[aria-invalid=true]");
    part("shown").textContent = unread ? `“${unread.value}” is not a number. Write it like 40,000.5.`
      : rows.length ? `${counted(first + 1)} to ${counted(first + rows.length)} of ${counted(state.rows.length)}` : "No case matches.";
    part("list").replaceChildren();
    const table = add(part("list"), "table"), head = add(add(table, "thead"), "tr"), body = add(table, "tbody");
    const shown = new Set([...listed, ...filters.keys()]);
    for (const column of shown) {
      const arrow = column === state.sortedBy ? (state.sign > 0 ? " ↑" : " ↓") : "";
      add(add(head, "th"), "button", column.name + arrow).onclick = () => {
        state.sign = column === state.sortedBy ? -state.sign : 1;
        state.sortedBy = column;
        select();
      };
    }
    for (const row of rows) {
      const line = add(body, "tr", undefined, { class: row === state.chosen ? "chosen" : "", tabindex: 0 });
      for (const column of shown) add(line, "td", textOf(column, row).replace(/^(.{60}).+/s, "$1…"));
      line.onclick = () => { state.chosen = row; turnTo(state.page); };
      line.onkeydown = (event) => event.key === "Enter" && line.click();
    }
    showCase(state.chosen);
  }

  function showCase(row) {
    const box = part("case");
    box.replaceChildren();
    if ((box.hidden = row === undefined)) return;
    add(box, "b", textOf(ids, row));
    for (const line of verdictOf(row)) add(box, "p", line);
    if (data.pictures[row]) add(box, "img", undefined, { src: data.pictures[row], alt: "The sample" });
    else if (data.pictures.length) add(box, "p", "Its picture is left out, to keep this file small.", { class: "quiet" });
    const table = add(box, "table");
    for (const column of data.features.length ? data.features : listed.slice(1)) {
      const line = add(table, "tr");
      add(line, "th", column.name);
      add(line, "td", textOf(column, row));
    }
  }

  // Without a bound on the loss there is one step, and the other bounds decide alone.
  function setUpBounds() {
    const steps = slider.epsilon === null ? [Infinity] : epsilonSteps(slider), last = steps.length - 1;
    const epsilonText = (step) => `${inUnits(steps[step])}${slider.relative ? "%" : ""}`;
    const firstStep = slider.contested_from.map((cost) => cost === null ? -1 : steps.findIndex((step) => cost <= step));
    const groupings = [...data.columns, ...data.features].filter((own) => own.levels?.length > 1 && own.levels.length <= MOST_GROUPS && own.name !== "other decision");
    add(part("group"), "option", "nothing", { value: -1 });
    groupings.forEach((own, at) => add(part("group"), "option", own.name, { value: at }));
    part("group").value = groupings.findIndex((own) => own.name === "group");
    Object.assign(part("epsilon"), { max: last, value: Math.max(0, steps.indexOf(slider.epsilon)) });

    // The contested cases at each step, and their share, in which each counts by its weight.
    function tally(name, rows) {
      const counts = steps.map(() => 0), shares = [...counts], weightOf = (row) => data.weights?.[row] ?? 1;
      const whole = rows.reduce((sum, row) => sum + weightOf(row), 0) || 1;
      for (const row of rows.filter((own) => firstStep[own] >= 0)) {
        counts[firstStep[row]] += 1;
        shares[firstStep[row]] += weightOf(row);
      }
      const summed = (values, sum = 0) => values.map((value) => (sum += value));
      return { name, size: rows.length, counts: summed(counts), shares: summed(shares).map((own) => own / whole) };
    }

    function drawCurves(groups, step) {
      const svg = part("curve"), top = Math.ceil(20 * Math.max(0.05, ...groups.map((own) => own.shares[last]))) / 20;
      const x = (at) => 44 + 310 * at / last, y = (share) => 195 - 185 * share / top;
      svg.replaceChildren();
      add(svg, "path", undefined, { d: "M44 10V195H354", fill: "none", stroke: "#566070" });
      for (const share of [0, top / 2, top]) add(svg, "text", `${+(100 * share).toFixed(1)}%`, { x: 40, y: y(share) + 4, "text-anchor": "end" });
      for (const at of [0, last >> 1, last]) add(svg, "text", epsilonText(at), { x: x(at), y: 209, "text-anchor": "middle" });
      add(svg, "text", svg.getAttribute("aria-label"), { x: 199, y: 225, "text-anchor": "middle" });
      add(svg, "path", undefined, { d: `M${x(step)} 10V195`, stroke: "#566070", "stroke-dasharray": 3 });
      for (const { shares, colour } of groups) {
        add(svg, "polyline", undefined, { points: shares.map((share, at) => `${x(at)},${y(share)}`).join(" "), fill: "none", stroke: colour, "stroke-width": 1.5 });
      }
      part("epsilon-text").textContent = epsilonText(step);
    }

    part("bounds").oninput = () => {
      const step = +part("epsilon").value, column = groupings[part("group").value], table = part("groups");
      const groups = [{ ...tally("all cases", every), colour: "#1c2430" }];
      inOrder(column?.levels ?? []).forEach((level, at) => groups.push(
        { ...tally(column.levels[level], every.filter((row) => column.values[row] === level)), colour: COLOURS[at % COLOURS.length] }));
      Object.assign(worstCase, { values: firstStep.map((first) => +(first >= 0 && first <= step)), keys: null });
      if (last) drawCurves(groups, step);
      table.replaceChildren();
      const head = add(table, "tr");
      for (const name of ["", "cases", "contested", data.weights ? "share by weight" : "share"]) add(head, "th", name);
      for (const { name, size, counts, shares, colour } of groups) {
        const line = add(table, "tr");
        add(line, "th", name).style.color = colour;
        for (const text of [counted(size), counted(counts[step]), `${(100 * shares[step]).toFixed(1)}%`]) add(line, "td", text);
      }
      select();
    };
  }

  columns.slice(1).forEach((column, at) => add(part("column"), "option", column.name, { value: at + 1 }));
  part("column").oninput = () => {
    if (part("column").value) addFilter(columns[part("column").value]);
    part("column").value = "";
    select();
  };
  part("find").oninput = select;
  part("previous").onclick = () => turnTo(state.page - 1);
  part("next").onclick = () => turnTo(state.page + 1);
  if (slider) setUpBounds();
  // All is read from the controls, and again once a browser may have put old values back in them.
  const refresh = slider ? part("bounds").oninput : select;
  addEventListener("pageshow", refresh);
  refresh();
  root.hidden = false;
}

document.querySelectorAll(".explorer").forEach(explore);
