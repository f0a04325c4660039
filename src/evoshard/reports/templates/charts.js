
function theme() {
  const style = getComputedStyle(document.body);
  const [text, muted, line, card] = ["text", "muted", "line", "card"].map((name) =>
    style.getPropertyValue(`--${name}`).trim(),
  );
  const font = { family: style.fontFamily, size: 12, color: muted };
  const axis = {
    automargin: true,
    exponentformat: "none",
    gridcolor: line,
    zeroline: false,
    zerolinecolor: muted,
    ticklabelstandoff: 6,
    title: { font: { size: 12 }, standoff: 8 },
  };
  return {
    data: Object.fromEntries(["scatter", "bar", "heatmap"].map((k) => [k, [{ hoverinfo: "text" }]])),
    layout: {
      font,
      xaxis: axis,
      yaxis: axis,
      margin: { l: 8, r: 12, t: 8, b: 8 },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      hovermode: "closest",
      hoverlabel: { bgcolor: card, bordercolor: muted, align: "left", font: { ...font, color: text } },
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    },
  };
}

/** One chart a turn, so that the page answers meanwhile. A point with custom data opens that row. */
async function drawCharts(figures, openRow) {
  const settings = { responsive: true, displayModeBar: false, showTips: false };
  for (const holder of document.querySelectorAll("[data-chart]")) {
    const { data, layout } = figures[holder.dataset.chart];
    await Plotly.newPlot(holder, data, { ...layout, template: theme() }, settings);
    holder.on("plotly_click", ({ points: [point] }) => {
      if (Number.isInteger(point.customdata)) openRow(point.customdata);
    });
    await new Promise((resume) => setTimeout(resume));
  }
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
    for (const holder of document.querySelectorAll("[data-chart]")) {
      Plotly.relayout(holder, { template: theme() });
    }
  });
}
