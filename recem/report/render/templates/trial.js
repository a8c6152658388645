// What opens from a trial's row: its curves and its command.
const PLOT = {width: 260, height: 150, left: 52, right: 250, top: 10, bottom: 120};

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function axisOf(values, start, end) {
  const low = Math.min(...values);
  const high = Math.max(...values);
  const place = value => high > low ? start + (value - low) / (high - low) * (end - start) : (start + end) / 2;
  return {place, ticks: [...new Set([low, high])]};
}

function curveFigure(panel, epochs, values, kept) {
  const across = axisOf(epochs, PLOT.left + 6, PLOT.right);
  const up = axisOf(values, PLOT.bottom - 6, PLOT.top);
  const points = epochs.map((epoch, index) => [across.place(epoch), up.place(values[index])]);
  const dots = points.map(([cx, cy], index) => {
    const isKept = kept.includes(epochs[index]);
    const hint = shape("title", {}, `${panel.x} ${epochs[index]}: ${values[index]}`);
    return shape("circle", {cx, cy, r: isKept ? 4 : 1.6, class: isKept ? "kept" : ""}, hint);
  });
  const label = (x, y, anchor, text) => shape("text", {x, y, "text-anchor": anchor}, String(text));
  const picture = shape(
    "svg",
    {viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": `From ${values[0]} to ${values.at(-1)}`},
    shape("path", {d: `M${PLOT.left} ${PLOT.top}V${PLOT.bottom}H${PLOT.right}`}),
    shape("polyline", {points: points.join(" ")}),
    ...dots,
    ...up.ticks.map(tick => label(PLOT.left - 4, up.place(tick) + 3, "end", tick)),
    ...across.ticks.map(tick => label(across.place(tick), PLOT.bottom + 12, "middle", tick)),
    label((PLOT.left + PLOT.right) / 2, PLOT.bottom + 22, "middle", panel.x),
  );
  const note = kept.length ? ` (${panel.kept} ${kept[0]})` : "";
  return element("figure", {}, element("figcaption", {}, panel.title + note), picture);
}

function openTrial(name, details, panels) {
  const close = element("button", {type: "button"}, "Close");
  const figures = details.curves.map(([panel, ...curve]) => curveFigure(panels[panel], ...curve));
  const command = element(
    "div",
    {className: "copyable"},
    element("p", {className: "purpose"}, "To train it again:"),
    element("pre", {}, element("code", {}, details.command)),
  );
  addCopyButton(command);
  const dialog = element(
    "dialog",
    {ariaLabel: name},
    close,
    element("h3", {}, name),
    details.error && element("p", {className: "notice"}, details.error),
    figures.length ? element("div", {className: "curves"}, ...figures) : element("p", {}, "It recorded no curves."),
    command,
  );
  close.addEventListener("click", () => dialog.close());
  // It has a history entry of its own, so that Back closes it, as a phone's reader expects.
  history.pushState({...history.state, trial: name}, "");
  dialog.addEventListener("close", () => {
    dialog.remove();
    if (history.state?.trial) history.back();
  });
  document.body.append(dialog);
  dialog.showModal();
}

addEventListener("popstate", () => history.state?.trial || document.querySelector("dialog")?.close());
