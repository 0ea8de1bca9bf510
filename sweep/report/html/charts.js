// The heat map and the histograms. It runs after table.js, whose view and helpers it uses.
"use strict";
{
  // Plotly reads some HTML and %{templates} in its labels.
  const plain = (text) => text.replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);
  const CONFIG = { displayModeBar: false, responsive: true };
  // The style sheet has them, for a light page and a dark one.
  const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
  const look = () => ({
    font: { family: "system-ui, sans-serif", size: 13, color: colour("ink") },
    paper_bgcolor: colour("paper"),
    plot_bgcolor: colour("paper"),
  });
  // Told apart under the common kinds of colour blindness.
  const hue = (place) => ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", colour("ink")][place % 7];
  const MOST_LABELLED_CELLS = 200;
  const { heat, spread, layers, nights } = DATA;

  function drawHeat() {
    const choose = (id, names, value, usual) => (byId(id).selectedIndex = names.includes(value) ? names.indexOf(value) : usual);
    const names = heat.keys.map((key) => key.name);
    const [x, y] = ["x", "y"].map((id, place) => choose(`heat-${id}`, names, view.get(id), heat.first[place]));
    const layer = choose("heat-device", ["", ...heat.devices], view.get("on"), heat.first_layer);
    // Where nothing else fails, the known failures are what there is to see.
    const [, failures, known] = heat.cells[heat.first][0];
    byId("heat-known").checked = view.get("known") ? view.get("known") === "true" : !failures && Boolean(known);
    const [across, up] = [heat.keys[x], heat.keys[y]];
    const figures = heat.cells[`${Math.min(x, y)},${Math.max(x, y)}`][layer];
    const grid = (value) =>
      up.labels.map((_, row) =>
        across.labels.map((_, column) => {
          const place = x <= y ? column * up.labels.length + row : row * across.labels.length + column;
          const [cases, failing, known] = figures.map((cells) => cells[place] ?? 0);
          return cases ? value(failing + (byId("heat-known").checked ? known : 0), cases) : null;
        }),
      );
    const axis = (key) => ({
      title: { text: key.name },
      tickvals: [...key.labels.keys()],
      ticktext: key.labels.map(plain),
      showgrid: false,
      zeroline: false,
      fixedrange: true,
      automargin: true,
    });
    const rates = grid((failing, cases) => failing / cases);
    const percent = (rate) => (rate > 0 && rate < 0.01 ? "&lt;1" : Math.floor(100 * rate + 1e-9));
    const trace = {
      type: "heatmap",
      z: rates,
      text: rates.map((row) => row.map((rate) => (rate ? `${percent(rate)}%` : ""))),
      texttemplate: across.labels.length * up.labels.length <= MOST_LABELLED_CELLS ? "%{text}" : "",
      hovertext: grid((failing, cases) => `${count(failing)} of ${count(cases)} cases fail`),
      hovertemplate: `${across.name} %{x}, ${up.name} %{y}<br>%{hovertext}<extra></extra>`,
      hoverongaps: false,
      zmin: 0,
      zmax: Math.max(...rates.flat()) || 1,
      // The step at the start sets a single failure apart from none.
      colorscale: [[0, colour("cell")], [1e-9, "#fbd9b5"], [0.5, "#ec7a4c"], [1, "#9c1710"]],
      colorbar: { tickformat: ".2~%", thickness: 12, outlinewidth: 0 },
      xgap: 2,
      ygap: 2,
    };
    const layout = { ...look(), margin: { t: 8, r: 8, b: 48, l: 64 }, xaxis: axis(across), yaxis: axis(up) };
    const totals = grid((_, cases) => `${count(cases)} cases`);
    return Plotly.react("heat-chart", [trace], layout, CONFIG).then((chart) => {
      chart.removeAllListeners("plotly_click");
      chart.on("plotly_click", ({ points: [{ x: column, y: row }] }) => {
        const device = layer ? [term("device", heat.devices[layer - 1])] : [];
        const terms = new Set([across.filters[column], up.filters[row], ...device, "status!=unsupported"]);
        if (totals[row][column]) view.showRows([...terms].join(" "), totals[row][column]);
      });
    });
  }

  function startHeat() {
    for (const id of ["x", "y"]) {
      for (const key of heat.keys) add(byId(`heat-${id}`), "option", key.name);
      byId(`heat-${id}`).oninput = ({ target }) => view.set({ [id]: target.value });
    }
    for (const label of heat.devices) add(byId("heat-device"), "option", label).value = label;
    byId("heat-device").oninput = ({ target }) => view.set({ on: target.value });
    byId("heat-known").oninput = ({ target }) => view.set({ known: target.checked });
    view.listeners.push(drawHeat);
  }

  function drawNights(name, title, type) {
    const traces = nights[name].map((line, place) => ({
      name: plain(line.name),
      x: line.points.map(([night]) => night),
      y: line.points.map(([, value]) => value),
      mode: "lines+markers",
      line: { width: 1.5, color: hue(place), dash: ["solid", "dash", "dot"][Math.floor(place / 7) % 3] },
    }));
    const layout = {
      ...look(),
      margin: { t: 8, r: 8 },
      xaxis: { type: "category", categoryarray: nights.nights, nticks: 6, automargin: true, showgrid: false },
      yaxis: { type, title: { text: title }, rangemode: "tozero", exponentformat: "power", gridcolor: colour("line"), automargin: true },
      showlegend: true,
    };
    return Plotly.react(`nights-${name}`, traces, layout, CONFIG);
  }

  function drawSpread(dtype, chart) {
    const labels = DATA.options.map(([label]) => label);
    const middles = spread.edges.slice(1).map((edge, place) => 10 ** ((edge + spread.edges[place]) / 2));
    const traces = dtype.devices.map((device) => ({
      name: `${plain(device.label)} (${count(device.exact)} exact)`,
      x: middles,
      y: device.bins.map((tensors) => tensors || null),
      mode: "lines+markers",
      marker: { size: 5 },
      line: { width: 1.5, color: hue(labels.indexOf(device.label)) },
      hovertemplate: "%{y:,} tensors near %{x:.2g} of the bound",
    }));
    const most = Math.max(10, ...dtype.devices.flatMap((device) => device.bins));
    const logarithmic = { type: "log", dtick: 1, fixedrange: true, gridcolor: colour("line") };
    const layout = {
      ...look(),
      title: { text: plain(dtype.name), x: 0.02, font: { size: 15 } },
      margin: { t: 36, r: 24, b: 40, l: 56 },
      xaxis: { ...logarithmic, range: [spread.edges[0], spread.edges.at(-1)], exponentformat: "power" },
      yaxis: { ...logarithmic, range: [-0.2, Math.log10(most) + 0.2], title: { text: "tensors" } },
      shapes: [{ type: "line", x0: 1, x1: 1, yref: "paper", y0: 0, y1: 1, line: { dash: "dash", width: 1.5, color: colour("faint") } }],
      showlegend: true,
      legend: { orientation: "h", y: -0.15 },
    };
    return Plotly.react(chart, traces, layout, CONFIG);
  }

  function drawLayers() {
    const errors = layers.devices.flatMap(([, points]) => points.map(([error]) => error));
    const finite = errors.filter((error) => typeof error === "number" && error > 0);
    const [bottom, top] = [Math.min(1e-8, ...finite) / 2, Math.max(1, ...finite) * 2];
    const height = ([error, status]) => (!status ? null : typeof error === "number" ? error || bottom : top);
    const traces = layers.devices.map(([label, points], place) => ({
      name: plain(label),
      y: points.map(height),
      text: points.map(([error, status], n) => `${plain(layers.names[n])}: ${status}, ${Number(error).toPrecision(2)}`),
      hovertemplate: "%{text}",
      mode: "lines+markers",
      marker: { symbol: points.map(([, , failed]) => (failed ? "x" : "circle")), size: points.map(([, , failed]) => (failed ? 11 : 5)) },
      line: { width: 1.5, color: hue(place) },
    }));
    const ticks = [...layers.names.keys()].filter((n) => n % Math.ceil(layers.names.length / 30) === 0);
    const layout = {
      ...look(),
      margin: { t: 8, r: 8 },
      xaxis: { tickvals: ticks, ticktext: ticks.map((n) => plain(layers.names[n])), automargin: true, showgrid: false, zeroline: false },
      yaxis: { type: "log", exponentformat: "power", title: { text: "relative error" }, gridcolor: colour("line") },
      showlegend: true,
      legend: { orientation: "h", y: 1.12 },
    };
    return Plotly.react("layers-chart", traces, layout, CONFIG);
  }

  // All boxes first, so that each chart is drawn at its final width.
  const boxes = spread.dtypes.map(() => add(byId("spread-charts"), "div", "", "chart"));
  const drawTheRest = () => [
    layers && drawLayers(),
    nights && drawNights("failing", "failing cases", "linear"),
    nights && drawNights("errors", "mean relative error", "log"),
    ...spread.dtypes.map((dtype, place) => drawSpread(dtype, boxes[place])),
  ];
  if (heat.first) startHeat();
  matchMedia("(prefers-color-scheme: dark)").onchange = () => [view.draw(), drawTheRest()];
  Promise.all([tableIsReady.then(view.draw), ...drawTheRest()]).then(() => {
    if (view.get("rows")) byId("rows").scrollIntoView();
    document.body.dataset.readyAfter = Math.round(performance.now());
  });
}
