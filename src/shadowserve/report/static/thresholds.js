// The threshold sliders. Each stop is a threshold whose counts were made from the rows: nothing is interpolated.
(() => {
  const control = (id) => document.getElementById(id);
  const whole = (count) => count.toLocaleString("en-US");
  const percent = (part, all) => (all ? `${((100 * part) / all).toFixed(1)}%` : "–");
  const short = (number) => String(Number(number.toPrecision(4)));

  const models = [...document.querySelectorAll(".model:has(input[type=range])")].map((card) => ({
    ...JSON.parse(card.querySelector("script").textContent),
    card,
    slider: card.querySelector("input[type=range]"),
  }));
  const choice = (model) => model.certified?.[control("objective")?.value];

  // The first stop flags every labelled row, so it has the totals.
  function matrix({ tp, fp }, at) {
    return { tp: tp[at], fp: fp[at], fn: tp[0] - tp[at], tn: fp[0] - fp[at] };
  }

  function texts(model, at) {
    const threshold = model.thresholds[at];
    const states = [at === model.current && "today's", at === choice(model)?.stop && "certified"];
    const found = {
      threshold: short(threshold),
      state: states.filter(Boolean).join(", "),
      volume: percent(model.flagged[at], model.rows),
      flagged: `That flags ${whole(model.flagged[at])} of the ${whole(model.rows)} rows that it scored.`,
      command: `shadowserve promote ${model.card.dataset.endpoint} ${model.card.dataset.model} --threshold ${threshold}`,
    };
    if (!model.counts.tp) return found;
    for (const [cell, count] of Object.entries(matrix(model.counts, at))) found[cell] = whole(count);
    const { tp, fp, fn, tn } = matrix(model.weighted.tp ? model.weighted : model.counts, at);
    const cost = (fp * control("cost-fp").valueAsNumber + fn * control("cost-fn").valueAsNumber) / (tp + fp + fn + tn);
    const { stop, reason } = choice(model);
    return {
      ...found,
      precision: percent(tp, tp + fp),
      recall: percent(tp, tp + fn),
      cost: Number.isFinite(cost) ? short(cost) : "–",
      certified: reason ?? `▲ At ${short(model.thresholds[stop])}, ${control("objective").value} holds with 95% confidence.`,
    };
  }

  function show(model) {
    const { card, slider } = model;
    const found = texts(model, slider.valueAsNumber);
    for (const element of card.querySelectorAll("[data-show]")) element.textContent = found[element.dataset.show];
    // A line must not break at the hyphens of an option.
    const words = found.command.split(" ").map((textContent) => Object.assign(document.createElement("span"), { textContent }));
    card.querySelector(".command")?.replaceChildren(...words.flatMap((word) => [" ", word]).slice(1));
    card.dataset.threshold = card.querySelector("output").title = model.thresholds[slider.valueAsNumber];
    slider.setAttribute("aria-valuetext", `${found.threshold}, which flags ${found.volume}`);
    const stop = choice(model)?.stop ?? null;
    for (const element of card.querySelectorAll(".pin, .apply")) element.hidden = stop === null;
    card.style.setProperty("--at", stop / slider.max || 0);
  }

  function move(model, at, alone) {
    model.slider.value = at;
    const volume = model.flagged[at] / model.rows;
    for (const other of !alone && control("together")?.checked ? models : []) {
      const gaps = other.flagged.map((count) => Math.abs(count / other.rows - volume));
      if (other !== model) other.slider.value = gaps.indexOf(Math.min(...gaps));
    }
    models.forEach(show);
  }

  // Unless the endpoint's file names a target, start with the first that the most models can certify.
  const objective = control("objective");
  if (objective && !("chosen" in objective.dataset)) {
    const met = [...objective.options].map(({ value }) => models.filter((one) => one.certified[value]?.reason === null).length);
    objective.selectedIndex = met.indexOf(Math.max(...met));
  }
  for (const model of models) {
    model.slider.addEventListener("input", () => move(model, model.slider.valueAsNumber));
    model.card.querySelector(".apply")?.addEventListener("click", () => move(model, choice(model).stop, true));
  }
  document.querySelector(".controls")?.addEventListener("input", () => models.forEach(show));
  control("reset")?.addEventListener("click", () => models.forEach((model) => move(model, model.current, true)));
  models.forEach(show);
})();
