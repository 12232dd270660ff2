// Looking through a report's cases. Users' text only ever becomes textContent.
"use strict";
(() => {
  const PAGE = 12, MOST_GROUPS = 12, STEPS = 200;
  const COLOURS = ["#1f6fb2", "#d95f02", "#1b9e77", "#7a5fb0", "#c23b7a", "#8a6d1d", "#56b4e9"];
  const byId = (id) => document.getElementById(id);
  const data = JSON.parse(byId("cases").textContent);
  const every = Array.from({ length: data.count }, (_, row) => row);
  const cost = data.costs && { name: "flip cost", values: data.costs, isCost: true };
  const listed = cost ? [...data.columns, cost] : data.columns;
  const columns = [...listed, ...data.features];
  const state = { rows: every, page: 0, sortedBy: null, sign: 1, chosen: 0, epsilon: data.epsilon ?? 0.05 };

  const percent = (share) => `${(100 * share).toFixed(1)}%`;
  const costText = (value) => data.relative ? `${+(100 * value).toPrecision(2)}%` : `${+value.toPrecision(2)}`;
  const valueOf = (column, row) => (column.levels ? column.levels[column.values[row]] : column.values[row]) ?? null;
  const flips = (row) => data.costs[row] !== null && data.costs[row] <= state.epsilon;

  function textOf(column, row) {
    const value = valueOf(column, row);
    if (value === null) return column.isCost ? "none found" : "–";
    return column.isCost ? costText(value) : String(value);
  }

  function add(parent, tag, text, attributes = {}) {
    const child = document.createElementNS(parent.namespaceURI, tag);
    if (text !== undefined) child.textContent = text;
    for (const [name, value] of Object.entries(attributes)) child.setAttribute(name, value);
    return parent.appendChild(child);
  }

  // A word is a condition such as age>40, or else text to be found in any column.
  function testOf(word) {
    const [, name, sign, wanted] = word.match(/^(.+?)(<=|>=|<|>|=)(.*)$/) ?? [];
    const column = columns.find((own) => own.name.toLowerCase().replaceAll(" ", "_") === name);
    if (!column) {
      const found = columns.map((own) => own.levels?.map((level) => level.toLowerCase().includes(word)));
      return (row) => columns.some((own, at) => own.levels ? found[at][own.values[row]] : own.values[row] === +word);
    }
    if (sign === "=") return (row) => textOf(column, row).toLowerCase() === wanted;
    const limit = parseFloat(wanted) / (wanted.endsWith("%") ? 100 : 1);
    const holds = { "<": (v) => v < limit, "<=": (v) => v <= limit, ">": (v) => v > limit, ">=": (v) => v >= limit }[sign];
    return (row) => holds(parseFloat(valueOf(column, row)));
  }

  // Text is sorted by the rank of its level, so that 100,000 rows compare as numbers.
  function sortKeys(column) {
    if (!column.levels) return column.values;
    const compare = new Intl.Collator("en", { numeric: true }).compare, ranks = [];
    [...column.levels.keys()].sort((a, b) => compare(column.levels[a], column.levels[b]))
      .forEach((level, rank) => { ranks[level] = rank; });
    return column.values.map((level) => ranks[level] ?? null);
  }

  function select() {
    const tests = byId("find").value.toLowerCase().split(/\s+/).filter(Boolean).map(testOf);
    if (byId("only").checked) tests.push(flips);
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
    byId("shown").textContent = rows.length
      ? `${first + 1} to ${first + rows.length} of ${state.rows.length.toLocaleString("en")}` : "No case matches.";
    byId("list").replaceChildren();
    const table = add(byId("list"), "table"), head = add(add(table, "thead"), "tr"), body = add(table, "tbody");
    for (const column of listed) {
      const arrow = column === state.sortedBy ? (state.sign > 0 ? " ↑" : " ↓") : "";
      add(add(head, "th"), "button", column.name + arrow).onclick = () => {
        state.sign = column === state.sortedBy ? -state.sign : 1;
        state.sortedBy = column;
        select();
      };
    }
    for (const row of rows) {
      const line = add(body, "tr", undefined, { class: row === state.chosen ? "chosen" : "", tabindex: 0 });
      for (const column of listed) add(line, "td", textOf(column, row).replace(/^(.{60}).+/s, "$1…"));
      line.onclick = () => { state.chosen = row; turnTo(state.page); };
      line.onkeydown = (event) => event.key === "Enter" && line.click();
    }
    showCase(state.chosen);
  }

  function showCase(row) {
    const box = byId("case");
    box.replaceChildren();
    if ((box.hidden = row === undefined)) return;
    add(box, "b", textOf(listed[0], row));
    if (data.pictures[row]) add(box, "img", undefined, { src: data.pictures[row], alt: "The sample" });
    else if (data.pictures.length) add(box, "p", "Its picture is left out, to keep this file small.", { class: "quiet" });
    const table = add(box, "table");
    for (const column of data.features.length ? data.features : listed.slice(1)) {
      const line = add(table, "tr");
      add(line, "th", column.name);
      add(line, "td", textOf(column, row));
    }
    if (data.omitted) add(box, "p", `${data.omitted} more columns are left out, to keep this file small.`, { class: "quiet" });
  }

  function setUpEpsilon() {
    const known = data.costs.filter((value) => value !== null);
    const low = Math.min(1e-3, state.epsilon / 10 || 1e-3);
    const high = Math.max(state.epsilon, Math.min(10, known[Math.floor(0.98 * known.length)] ?? 0), 10 * low);
    const epsilonAt = (step) => low * (high / low) ** (step / STEPS);
    const stepOf = (epsilon) => STEPS * Math.log(Math.max(epsilon, low) / low) / Math.log(high / low);
    const groupings = columns.filter((own) => own.levels?.length > 1 && own.levels.length <= MOST_GROUPS && own.name !== "other decision");
    groupings.forEach((own, at) => add(byId("group"), "option", own.name, { value: at }));
    add(byId("group"), "option", "nothing", { value: -1 });
    byId("group").value = groupings.findIndex((own) => own.name === "group");

    // The cases come cheapest first, so each group's costs are in order too.
    function groups() {
      const column = groupings[byId("group").value];
      const parts = (column?.levels ?? []).map((name, level) => [name, every.filter((row) => column.values[row] === level)]);
      return [["all cases", every], ...parts].map(([name, rows]) => {
        const passed = [0];
        for (const row of rows) passed.push(passed.at(-1) + (data.weights?.[row] ?? 1));
        return { name, count: rows.length, passed, costs: rows.map((row) => data.costs[row] ?? Infinity) };
      });
    }

    // In a share, each case counts by its weight.
    const shareWithin = (group, epsilon) => group.passed[within(group, epsilon)] / (group.passed.at(-1) || 1);

    function within(group, epsilon) {
      let [first, last] = [0, group.count];
      while (first < last) {
        const middle = (first + last) >> 1;
        if (group.costs[middle] <= epsilon) first = middle + 1; else last = middle;
      }
      return first;
    }

    let current = groups();
    function draw() {
      const svg = byId("curve"), table = byId("groups");
      const x = (step) => 44 + 310 * step / STEPS, y = (share) => 195 - 185 * share / top;
      const top = Math.ceil(20 * Math.max(0.05, ...current.map((own) => shareWithin(own, high)))) / 20;
      svg.replaceChildren();
      table.replaceChildren();
      byId("epsilon-text").textContent = costText(state.epsilon);
      add(svg, "path", undefined, { d: "M44 10V195H354", fill: "none", stroke: "#566070" });
      for (const share of [0, top / 2, top]) add(svg, "text", `${+(100 * share).toFixed(1)}%`, { x: 40, y: y(share) + 4, "text-anchor": "end" });
      for (const step of [0, STEPS / 2, STEPS]) add(svg, "text", costText(epsilonAt(step)), { x: x(step), y: 209, "text-anchor": "middle" });
      add(svg, "text", "the share of cases that flip, against ε", { x: 199, y: 225, "text-anchor": "middle" });
      add(svg, "path", undefined, { d: `M${x(stepOf(state.epsilon))} 10V195`, stroke: "#566070", "stroke-dasharray": 3 });
      const head = add(table, "tr");
      for (const name of ["", "cases", "flip within ε", data.weights ? "share by weight" : "share"]) add(head, "th", name);
      current.forEach((group, at) => {
        const colour = at ? COLOURS[(at - 1) % COLOURS.length] : "#1c2430", count = within(group, state.epsilon);
        const points = Array.from({ length: STEPS + 1 }, (_, step) => `${x(step)},${y(shareWithin(group, epsilonAt(step)))}`);
        add(svg, "polyline", undefined, { points: points.join(" "), fill: "none", stroke: colour, "stroke-width": 1.5 });
        const line = add(table, "tr");
        add(line, "th", group.name).style.color = colour;
        for (const text of [group.count.toLocaleString("en"), count.toLocaleString("en"), percent(shareWithin(group, state.epsilon))]) add(line, "td", text);
      });
    }

    byId("moving").hidden = byId("only-label").hidden = false;
    byId("epsilon").value = stepOf(state.epsilon);
    byId("epsilon").oninput = () => {
      state.epsilon = epsilonAt(byId("epsilon").value);
      draw();
      if (byId("only").checked) select();
    };
    byId("group").onchange = () => { current = groups(); draw(); };
    draw();
  }

  byId("explorer").hidden = false;
  byId("find").oninput = byId("only").onchange = select;
  byId("previous").onclick = () => turnTo(state.page - 1);
  byId("next").onclick = () => turnTo(state.page + 1);
  if (cost) setUpEpsilon();
  select();
})();
