// The browser's half of views/live.py's Panel.

function fetchPlotly(model) {
  return new Promise((resolve) => {
    model.on("msg:custom", (_, [source]) => {
      const script = document.createElement("script");
      script.textContent = new TextDecoder().decode(source);
      document.head.append(script);
      script.remove();
      resolve(window.Plotly);
    });
    model.send("plotly");
  });
}

function render({ model, el }) {
  let asked;
  const loadPlotly = () => window.Plotly ?? (asked ??= fetchPlotly(model));
  const draw = () => {
    el.querySelectorAll(".js-plotly-plot").forEach((place) => window.Plotly.purge(place));
    el.innerHTML = model.get("content");
    enliven(el, loadPlotly);
  };
  model.on("change:content", draw);
  draw();
}

export default { render };
