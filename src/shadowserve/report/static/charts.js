// Draws each chart that the page describes. The descriptions come from charts.py.
(() => {
  const style = getComputedStyle(document.documentElement);
  const MODELS = [0, 1, 2, 3, 4, 5].map((index) => style.getPropertyValue(`--colour-${index}`).trim());
  const PARTS = ["#64748b", "#0f9173", "#a552b8"]; // a negative colour is a part of the rows, not a model
  const DASHES = [[], [], [7, 3], [2, 2], [9, 3, 2, 3], [4, 4]]; // so that lines differ without colour
  Object.assign(Chart.defaults, { animation: false, maintainAspectRatio: false, color: "#5b6675", locale: "en-US" });
  Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
  Chart.defaults.devicePixelRatio = Math.max(devicePixelRatio, 2); // sharp in print too

  function datasets(chart, series) {
    const colour = series.colour < 0 ? PARTS[-1 - series.colour] : MODELS[series.colour % MODELS.length];
    const line = {
      label: series.name,
      data: series.x ? series.x.map((x, at) => ({ x, y: series.y[at] })) : series.y,
      borderColor: colour,
      backgroundColor: chart.kind === "steps" ? `${colour}33` : colour,
      borderWidth: chart.kind === "bars" ? 0 : 2,
      borderDash: DASHES[series.colour % DASHES.length] ?? [],
      pointRadius: chart.kind === "points" ? 2.5 : 0,
      stepped: chart.kind === "steps" && "middle",
      fill: chart.kind === "steps",
      maxBarThickness: 48,
    };
    if (!series.low) return [line];
    const edge = { label: "", borderWidth: 0, pointRadius: 0, pointHitRadius: 0, backgroundColor: `${colour}1f` };
    return [line, { ...edge, data: series.low }, { ...edge, data: series.high, fill: "-1" }];
  }

  for (const script of document.querySelectorAll("script.chart")) {
    const chart = JSON.parse(script.textContent);
    const sets = chart.series.flatMap((series) => datasets(chart, series));
    if (chart.diagonal) {
      const data = [{ x: 0, y: 0 }, { x: 1, y: 1 }];
      sets.push({ label: "", data, borderColor: "#c3cad3", borderWidth: 1, pointRadius: 0, order: 1 });
    }
    const axis = (text) => ({ title: { display: true, text }, grid: { color: "#eef1f4" }, ticks: { maxTicksLimit: 6, maxRotation: 0 } });
    const x = { ...axis(chart.x), type: chart.categories ? "category" : "linear", ...(chart.unit && { min: 0, max: 1 }) };
    if (chart.categories) x.offset = true;
    if (chart.x === "class") x.ticks = {};
    new Chart(script.parentElement.querySelector("canvas"), {
      type: chart.kind === "bars" ? "bar" : "line",
      data: { labels: chart.categories, datasets: sets },
      options: {
        interaction: { mode: "nearest", intersect: false },
        scales: { x, y: axis(chart.y) },
        plugins: {
          legend: { display: chart.series.length > 1, labels: { boxWidth: 14, boxHeight: 2, filter: (item) => item.text } },
          tooltip: { filter: (item) => item.dataset.label },
        },
      },
    });
  }
})();
